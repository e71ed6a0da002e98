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

/// Most stacks unwind by this fast path, which caches three offsets for each run-time return
/// address. It follows only the stack pointer and the frame pointer. Other frames are left to the
/// full unwinder, which also fills the cache.
class FastPathCache {
 public:
  /// Chooses the entries of this address space, as it is now. Call it before each stack.
  void sync_with(const AddressSpace& space) noexcept { version_ = space.version(); }

  /// `rule` is for the frame that a callee returns to at `pc`.
  void insert(std::uint64_t pc, const CodeAddress& code, const Rule& rule) noexcept {
    const bool by_frame_pointer = rule.cfa_register == arch::kFramePointer;
    const bool ordinary = rule.kind == Rule::Kind::compact && !rule.is_scanned &&
                          !rule.signal_frame && rule.return_address != 0 &&
                          (by_frame_pointer || rule.cfa_register == arch::kStackPointer);
    if (!ordinary && rule.kind != Rule::Kind::outermost) return;
    Entry* const pair = pair_for(pc);
    if (!matches(pair[0], pc)) pair[1] = pair[0];
    pair[0] = {pc,
               code,
               version_,
               rule.cfa_offset,
               rule.return_address,
               rule.saved[kFramePointerIndex],
               by_frame_pointer,
               !ordinary};
  }

  /// Appends the frame that `registers` describes, which must have made a call, and all its
  /// callers. If the cache does not reach the root, it appends nothing and returns false.
  /// Otherwise it sets `root_sp`.
  [[gnu::flatten]] bool unwind_rest(const Registers& registers, const StackCopy& stack,
                                    std::size_t max_frames, std::vector<CodeAddress>& frames,
                                    std::uint64_t& root_sp) {
    const std::size_t before = frames.size();
    std::uint64_t pc = registers.pc();
    std::uint64_t sp = registers.sp();
    std::optional<std::uint64_t> frame_pointer = registers.get(arch::kFramePointer);
    for (; max_frames != 0; --max_frames) {
      const Entry* const pair = pair_for(pc);
      const Entry& entry = pair[matches(pair[0], pc) ? 0 : 1];
      if (!matches(entry, pc) || (entry.by_frame_pointer && !frame_pointer)) break;
      frames.push_back(entry.code);
      if (entry.outermost) {
        root_sp = sp;
        return true;
      }
      const std::uint64_t cfa =
          displace(entry.by_frame_pointer ? *frame_pointer : sp, entry.cfa_offset);
      const auto caller = stack.word(displace(cfa, entry.return_address));
      if (cfa <= sp || !caller) break;
      if (entry.saved_frame_pointer != 0)
        frame_pointer = stack.word(displace(cfa, entry.saved_frame_pointer));
      sp = cfa;
      pc = arch::plain_return_address(*caller);
    }
    frames.resize(before);
    return false;
  }

 private:
  static constexpr unsigned kPairBits = 11;

  struct Entry {
    std::uint64_t pc = 0;
    CodeAddress code;
    std::uint64_t version = 0;
    std::int32_t cfa_offset = 0;
    std::int16_t return_address = 0;
    std::int16_t saved_frame_pointer = 0;
    bool by_frame_pointer = false;
    bool outermost = false;
  };

  [[nodiscard]] bool matches(const Entry& entry, std::uint64_t pc) const noexcept {
    return entry.pc == pc && entry.version == version_;
  }

  Entry* pair_for(std::uint64_t pc) noexcept {
    return &entries_[2 * ((pc + (version_ << 24U)) * 0x9E3779B97F4A7C15U >> (64 - kPairBits))];
  }

  std::vector<Entry> entries_ = std::vector<Entry>(std::size_t{2} << kPairBits);
  std::uint64_t version_ = 0;
};

}  // namespace sideband::detail
