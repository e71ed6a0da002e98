#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/unwind/rule.hpp"

namespace sideband::detail {

/// The quick way through ordinary frames. It goes from a run-time return address straight to a few
/// offsets, and follows only the stack and frame pointers. Whatever else it meets is left to the
/// full unwinder, which also teaches it.
class FastPathCache {
 public:
  /// Call it before the other two.
  void follow(const AddressSpace& space) {
    if (std::exchange(version_, space.version()) != space.version()) ++generation_;
  }

  /// `rule` is for the frame that a callee returns to at `pc`.
  void learn(std::uint64_t pc, const CodeAddress& code, const Rule& rule) noexcept {
    const bool by_frame = rule.cfa_register == arch::kFramePointer;
    const bool ordinary = rule.kind == Rule::Kind::compact && rule.return_address != 0 &&
                          (by_frame || rule.cfa_register == arch::kStackPointer);
    if (!ordinary && rule.kind != Rule::Kind::outermost) return;
    Entry* const pair = pair_for(pc);
    if (!knows(pair[0], pc)) pair[1] = pair[0];
    pair[0] = {pc,
               code,
               generation_,
               rule.cfa_offset,
               rule.return_address,
               rule.saved[kFrameIndex],
               by_frame,
               !ordinary};
  }

  /// Appends all frames from the one that `registers` describes, which has made a call. If it
  /// cannot, it appends none.
  bool finish(const Registers& registers, const StackCopy& stack, std::size_t most,
              std::vector<CodeAddress>& frames) {
    const std::size_t before = frames.size();
    std::uint64_t pc = registers.pc();
    std::uint64_t sp = registers.sp();
    std::optional<std::uint64_t> frame_pointer = registers.get(arch::kFramePointer);
    for (; most != 0; --most) {
      const Entry* const pair = pair_for(pc);
      const Entry& entry = pair[knows(pair[0], pc) ? 0 : 1];
      if (!knows(entry, pc) || (entry.by_frame && !frame_pointer)) break;
      frames.push_back(entry.code);
      if (entry.outermost) return true;
      const std::uint64_t cfa = displace(entry.by_frame ? *frame_pointer : sp, entry.cfa_offset);
      const auto caller = stack.word(displace(cfa, entry.return_address));
      if (cfa <= sp || !caller) break;
      if (entry.saved_frame != 0) frame_pointer = stack.word(displace(cfa, entry.saved_frame));
      sp = cfa;
      pc = arch::plain_return_address(*caller);
    }
    frames.resize(before);
    return false;
  }

 private:
  static constexpr unsigned kPairBits = 11;
  static constexpr auto kFrameIndex = static_cast<std::size_t>(
      std::find(arch::kCalleeSaved.begin(), arch::kCalleeSaved.end(), arch::kFramePointer) -
      arch::kCalleeSaved.begin());

  struct Entry {
    std::uint64_t pc = 0;
    CodeAddress code;
    std::uint32_t generation = 0;
    std::int32_t cfa_offset = 0;
    std::int16_t return_address = 0;
    std::int16_t saved_frame = 0;
    bool by_frame = false;
    bool outermost = false;
  };

  [[nodiscard]] bool knows(const Entry& entry, std::uint64_t pc) const noexcept {
    return entry.pc == pc && entry.generation == generation_;
  }

  Entry* pair_for(std::uint64_t pc) noexcept {
    return &entries_[2 * (pc * 0x9E3779B97F4A7C15U >> (64 - kPairBits))];
  }

  std::vector<Entry> entries_ = std::vector<Entry>(std::size_t{2} << kPairBits);
  std::uint64_t version_ = 0;
  std::uint32_t generation_ = 1;
};

}  // namespace sideband::detail
