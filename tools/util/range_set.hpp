#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>

namespace sideband::tool {

/// A set of numbers, stored as half-open ranges, so that long runs cost nothing.
class RangeSet {
 public:
  void add(std::uint64_t start, std::uint64_t end) {
    auto next = ranges_.upper_bound(start);
    if (next != ranges_.begin() && std::prev(next)->second >= start) --next;
    while (next != ranges_.end() && next->first <= end) {
      start = std::min(start, next->first);
      end = std::max(end, next->second);
      next = ranges_.erase(next);
    }
    ranges_.emplace(start, end);
  }

  [[nodiscard]] bool contains(std::uint64_t value) const {
    const auto next = ranges_.upper_bound(value);
    return next != ranges_.begin() && value < std::prev(next)->second;
  }

  [[nodiscard]] std::uint64_t size() const {
    std::uint64_t sum = 0;
    for (const auto& [start, end] : ranges_) sum += end - start;
    return sum;
  }

  /// 0 if the set is empty.
  [[nodiscard]] std::uint64_t start() const { return ranges_.empty() ? 0 : ranges_.begin()->first; }
  [[nodiscard]] std::uint64_t end() const { return ranges_.empty() ? 0 : ranges_.rbegin()->second; }

 private:
  std::map<std::uint64_t, std::uint64_t> ranges_;
};

}  // namespace sideband::tool
