#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// One function of a JIT compiler's file. Its name and code stay in the file.
struct CodeEntry {
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::uint64_t record = 0;  ///< The offset of the line or record that names it.
  std::uint64_t code = 0;    ///< The offset of its code; 0 if the file has none.
  /// It was generated between these two times.
  Instant earliest = {};
  Instant latest = {};
  Instant made_after = {};  ///< `earliest`, also where the index has moved that back.

  [[nodiscard]] bool contains(std::uint64_t address) const noexcept {
    return address - start < size;
  }
};

/// The functions of one file by address and time. Nothing says that code was freed, so an entry
/// lasts until a later one overlaps it.
class CodeIndex {
 public:
  static constexpr std::size_t kMaxEntries = 200'000;

  /// Returns the entry as it is stored, or null past the cap. One that replaces no other holds for
  /// all earlier times too.
  const CodeEntry* add(CodeEntry entry) {
    entry.made_after = entry.earliest;
    if (entry.size == 0 || entry.start + entry.size < entry.start) return nullptr;
    auto first = entries_.upper_bound(entry.start);
    if (first != entries_.begin() && std::prev(first)->second.contains(entry.start)) --first;
    const auto last = entries_.lower_bound(entry.start + entry.size);
    for (auto old = first; old != last && replaced_.size() < kMaxReplaced; ++old)
      replaced_.emplace_back(old->second, entry.earliest);
    if (first == last) entry.earliest = entry.latest = Instant::min();
    entries_.erase(first, last);
    is_full_ = is_full_ || entries_.size() >= kMaxEntries;
    return entries_.size() < kMaxEntries ? &entries_.emplace(entry.start, entry).first->second
                                         : nullptr;
  }

  /// Null also for a time at which either of two functions may have been there. Valid until the
  /// next change.
  [[nodiscard]] const CodeEntry* find(std::uint64_t address, Instant time) const noexcept {
    const auto after = entries_.upper_bound(address);
    const CodeEntry* const present =
        after != entries_.begin() ? &std::prev(after)->second : nullptr;
    if (present != nullptr && present->contains(address) && present->latest <= time) return present;
    for (const auto& [old, until] : replaced_) {
      if (old.contains(address) && old.latest <= time && time < until) return &old;
    }
    return nullptr;
  }

  void forget_before(Instant time) {
    std::erase_if(replaced_, [&](const auto& old) { return old.second <= time; });
  }

  /// Whether the cap has left a function out since the last call.
  bool take_overflow() noexcept { return std::exchange(is_full_, false); }

 private:
  static constexpr std::size_t kMaxReplaced = 4096;

  std::map<std::uint64_t, CodeEntry> entries_;
  std::vector<std::pair<CodeEntry, Instant>> replaced_;
  bool is_full_ = false;
};

}  // namespace sideband::detail
