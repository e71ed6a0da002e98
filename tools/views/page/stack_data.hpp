#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "views/frames.hpp"
#include "views/json.hpp"

namespace sideband::tool {

/// The stacks, labels and times of one profile, or of the two that are compared, as script/data.js
/// describes them.
class StackData {
 public:
  /// One merged sample.
  struct Row {
    std::uint32_t side = 0;
    std::uint32_t sample = 0;
  };

  /// The profiles outlive it.
  explicit StackData(std::span<const MergedProfile* const> sides);

  [[nodiscard]] Json& json() noexcept { return json_; }
  [[nodiscard]] const FrameTable& frames() const noexcept { return frames_; }
  [[nodiscard]] FrameStacks& stacks(std::size_t side) noexcept { return stacks_[side]; }

  /// In the page's order, which is that of their stacks.
  [[nodiscard]] const std::vector<Row>& rows() const noexcept { return rows_; }

  /// The frames from the service's root down to the end of `stack`, as far as they are known.
  [[nodiscard]] std::vector<std::size_t> path_of(const std::vector<NamedFrame>& stack) const;

 private:
  std::uint32_t add_title(std::string_view name);
  void add_tree();
  void add_weights();
  void add_labels();
  void add_bpf_lines();
  void add_timeline(const Timeline& timeline);

  [[nodiscard]] const MergedProfile& side_of(const Row& row) const noexcept {
    return *sides_[row.side];
  }
  [[nodiscard]] const Sample& sample_of(const Row& row) const noexcept {
    return side_of(row).profile.samples[row.sample];
  }

  std::span<const MergedProfile* const> sides_;
  FrameTable frames_;
  std::vector<FrameStacks> stacks_;
  double scale_;  ///< Of the columns that have fractions.
  std::vector<Row> rows_;
  Json json_;
};

}  // namespace sideband::tool
