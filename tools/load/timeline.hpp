#pragma once

#include <cstdint>
#include <vector>

#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/format/model.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// When the samples of a merged profile were taken. The length of a step doubles as needed, to keep
/// the number of steps bounded.
class Timeline {
 public:
  struct Cell {
    std::uint32_t sample = 0;
    std::int64_t step = 0;  ///< Counted from `origin()`; it may be negative.
    double weight = 0;
  };

  /// The merged sample that a batch's sample was added to, and the weight that was added.
  struct Target {
    std::uint32_t sample = 0;
    std::int64_t weight = 0;
  };

  void add(const Profile& batch, const std::vector<Target>& targets);

  [[nodiscard]] const std::vector<Cell>& cells() const noexcept { return cells_; }
  [[nodiscard]] Nanos origin() const noexcept { return origin_; }
  [[nodiscard]] Nanos step_length() const noexcept { return step_length_; }
  [[nodiscard]] std::int64_t first_step() const noexcept { return step_at(start_); }
  [[nodiscard]] std::int64_t last_step() const noexcept { return step_at(end_ - Nanos{1}); }

 private:
  [[nodiscard]] std::int64_t step_at(Nanos time) const noexcept;
  void cover(Nanos start, Nanos end);
  void spread(std::uint32_t sample, Nanos start, Nanos end, double weight);
  void add_cell(const Cell& cell);

  Nanos origin_{};
  Nanos start_{};
  Nanos end_{};
  Nanos step_length_{7'812'500};  ///< Doubling it leads to whole seconds.
  std::vector<Cell> cells_;
  IndexTable index_;
};

}  // namespace sideband::tool
