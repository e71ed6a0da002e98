#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/sources/probe/prologue.hpp"

namespace sideband::detail {

struct ConstantString {
  std::string text;
  MemoryArea code;  ///< Of the same file. A child that has inherited this has the string too.
};

/// Reads a string that a BPF program could not, because its page was not resident. That is common
/// for literals. It reads only from read-only file mappings, which cannot have changed since the
/// hit.
inline std::optional<ConstantString> read_constant_string(std::uint64_t address, std::size_t size) {
  const auto maps = address >= 4096 ? open_for_reading("/proc/thread-self/maps") : Error{};
  if (!maps) return std::nullopt;
  std::uint64_t file = 0;
  std::map<std::uint64_t, MemoryArea> code;
  for_each_line(*maps, [&](std::string_view line) {
    const auto area = parse_memory_area(line);
    if (area && area->executable) code.emplace(area->inode, *area);
    if (!area || address < area->start || address >= area->end) return;
    const std::string_view permissions = line.substr(line.find(' ') + 1, 4);
    if (permissions == "r--p" || permissions == "r-xp") file = area->inode;
  });
  std::string text = file != 0 ? read_own_memory(address, size) : "";
  if (text.empty()) return std::nullopt;
  return ConstantString{std::move(text), code[file]};
}

inline std::string number_text(std::uint64_t word, const Fetch& fetch,
                               SiteArgument::Notation notation) {
  if (notation == SiteArgument::Notation::hex) return concat("0x", hex(word));
  if (notation == SiteArgument::Notation::decimal)
    return fetch.is_signed ? std::to_string(static_cast<std::int64_t>(word)) : std::to_string(word);
  std::array<char, 32> digits{};
  return {digits.data(),
          fetch.bits == 32
              ? std::to_chars(digits.begin(), digits.end(), load<float>(bytes_of(word))).ptr
              : std::to_chars(digits.begin(), digits.end(), load<double>(bytes_of(word))).ptr};
}

/// Turns the data of hits into the values of labels.
class HitValues {
 public:
  /// `slots` follows the hit's head. `child` is null for a hit in this process.
  const std::vector<std::string>& read(const Site& site, const HitHead& head, Bytes slots,
                                       AddressSpace* child) {
    values_.clear();
    ByteReader reader{slots};
    for (const SiteArgument& argument : site.arguments) {
      const bool failed = (head.failed >> values_.size() & 1U) != 0;
      const auto word = reader.read<std::uint64_t>();
      if (!argument.fetch) {
        const std::string& reason = argument.fetch.error().message;
        values_.push_back(unavailable(reason.substr(0, reason.find("; did you"))));
      } else if (argument.fetch->string_bytes != 0) {
        values_.push_back(
            string_text(reader.take(kProbeStringBytes), word, *argument.fetch, failed, child));
      } else {
        values_.push_back(failed ? unavailable(kUnreadable)
                                 : number_text(word, *argument.fetch, argument.notation));
      }
    }
    return values_;
  }

 private:
  static constexpr std::string_view kUnreadable = "null pointer, or memory not resident";

  static std::string unavailable(std::string_view reason) {
    return concat("[unavailable: ", reason, "]");
  }

  /// An empty string is shown as `""`, since a label's value cannot be empty.
  std::string string_text(Bytes copy, std::uint64_t address, const Fetch& fetch, bool failed,
                          AddressSpace* child) {
    constexpr std::size_t kMaxRemembered = 64;
    if (failed) {
      // Each read goes through all the mappings, so the results are cached for a second.
      if (now() >= forget_at_) {
        late_reads_.clear();
        forget_at_ = now() + std::chrono::seconds{1};
      }
      if (!late_reads_.contains(address) && late_reads_.size() < kMaxRemembered)
        late_reads_[address] = read_constant_string(address, fetch.string_bytes - 1);
      const auto late = late_reads_.find(address);
      if (late == late_reads_.end() || !late->second ||
          (child != nullptr && !child->has(late->second->code)))
        return unavailable(kUnreadable);
      copy = late->second->text;
    }
    const std::string_view text = until_nul(copy);
    return text.empty() ? "\"\"" : concat(text, text.size() == kProbeStringBytes - 1 ? "..." : "");
  }

  std::vector<std::string> values_;
  std::map<std::uint64_t, std::optional<ConstantString>> late_reads_;
  Instant forget_at_;
};

}  // namespace sideband::detail
