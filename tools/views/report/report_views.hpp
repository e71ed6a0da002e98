#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "views/report/calls.hpp"
#include "views/report/grouping.hpp"
#include "views/report/heap_trend.hpp"
#include "views/report/longest_waits.hpp"
#include "views/report/probe_views.hpp"
#include "views/report/slow_requests.hpp"
#include "views/summary.hpp"
#include "views/table.hpp"

namespace sideband::tool {

/// All that a report shows. It refers to the `MergedProfile` that it was made from.
struct Report {
  Summary summary;
  std::vector<GroupTable> groups;
  std::vector<Calls> calls;
  std::vector<ProbeSummary> probes = {};
  // Each of these is for some kinds only.
  const HeapTrend* trend = nullptr;
  const LongestWaits* waits = nullptr;
  const SlowRequests* requests = nullptr;
};

/// Without a number of rows, the tables are cut to fit one screen.
std::string report_text(const MergedProfile& merged, const Report& report,
                        const TextLayout& layout);

/// Without `rows`, every row is included.
std::string report_json(const MergedProfile& merged, const Report& report,
                        std::optional<std::size_t> rows);

}  // namespace sideband::tool
