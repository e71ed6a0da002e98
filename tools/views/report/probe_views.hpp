#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "load/merged_profile.hpp"
#include "views/table.hpp"

namespace sideband::tool {

/// What one probe saw.
struct ProbeSummary {
  /// Texts and their hits, most first.
  using ValueCounts = std::vector<std::pair<std::string, std::int64_t>>;

  struct Argument {
    std::string name;
    ValueCounts values;
    /// The minimum, median, 99th percentile and maximum. Empty unless there are many distinct
    /// numbers.
    std::vector<std::string> quantiles;
  };

  ProbeRecord record;
  std::int64_t hits = 0;
  ValueCounts callers = {};
  std::vector<Argument> arguments = {};
  /// Hits per second of one process, while the probe was not paused. Empty if that time is not
  /// known.
  std::optional<double> rate = {};
};

std::vector<ProbeSummary> summarize_probes(const MergedProfile& merged);

std::string probes_text(const std::vector<ProbeSummary>& probes, const TextLayout& layout);

}  // namespace sideband::tool
