#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace sideband::tool {

/// Stacks as numbers, root first, in one array. In sorted order they give a tree or folded lines
/// without a table of either.
class SortedStacks {
 public:
  void add_frame(std::uint32_t frame) { frames_.push_back(frame); }
  void end_stack() { ends_.push_back(frames_.size()); }

  [[nodiscard]] std::span<const std::uint32_t> at(std::size_t index) const {
    return std::span{frames_}.subspan(ends_[index], ends_[index + 1] - ends_[index]);
  }

  /// The stacks' indexes. Each stack comes before those that continue it.
  [[nodiscard]] std::vector<std::uint32_t> order() const {
    std::vector<std::uint32_t> indexes(ends_.size() - 1);
    std::iota(indexes.begin(), indexes.end(), 0);
    std::sort(indexes.begin(), indexes.end(), [this](std::uint32_t left, std::uint32_t right) {
      return std::ranges::lexicographical_compare(at(left), at(right));
    });
    return indexes;
  }

 private:
  std::vector<std::uint32_t> frames_;
  std::vector<std::size_t> ends_{0};
};

}  // namespace sideband::tool
