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
  using Tally = std::vector<std::pair<std::string, std::int64_t>>;

  struct Argument {
    std::string name;
    Tally values;
    /// The least, the median, the 99th percentile and the most, if it has many numbers.
    std::vector<std::string> spread;
  };

  ProbeRecord record;
  std::int64_t hits = 0;
  Tally callers = {};
  std::vector<Argument> arguments = {};
  /// For one process, while the probe was not paused. Empty if it is unknown how long that was.
  std::optional<double> rate = {};
};

std::vector<ProbeSummary> summarize_probes(const MergedProfile& merged);

std::string probes_text(const std::vector<ProbeSummary>& probes, const TextLayout& layout);

}  // namespace sideband::tool
