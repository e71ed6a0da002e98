#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "views/summary.hpp"

namespace sideband::tool {

/// An argument of `--by`.
struct Grouping {
  std::string title;
  std::string label;  ///< Its key in the merged profile; empty to group by BPF program.

  static Grouping named(std::string_view word);
};

struct GroupRow {
  std::optional<std::string> value;  ///< None for the samples without one.
  Breakdown breakdown;
};

struct GroupTable {
  Grouping grouping;
  Amount whole;
  std::vector<GroupRow> rows;  ///< Largest first; that without a value is last.
};

/// Groups the samples of `subject`, or by scope all. It fails if no sample has the label.
Result<GroupTable> group_samples(const MergedProfile& merged, const Grouping& grouping,
                                 Scope scope);

}  // namespace sideband::tool
