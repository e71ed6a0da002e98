#pragma once

#include <optional>
#include <vector>

#include "filter/selection.hpp"
#include "load/merged_profile.hpp"
#include "views/report/longest_waits.hpp"

namespace sideband::tool {

/// All that the page of a recording shows.
struct PageContent {
  struct Kind {
    MergedProfile merged;
    std::vector<LongestWaits::Wait> longest_waits;
  };

  std::vector<Kind> kinds;  ///< At least one.
  /// Only their samples keep the label `span_id`.
  std::vector<LongestWaits::Wait> slowest_requests;
};

/// Merges `only` that kind, or else each kind that has selected samples.
Result<PageContent> merge_for_page(const std::vector<RecordingPath>& files,
                                   const Selection& selection,
                                   const std::optional<ProfileKind>& only);

}  // namespace sideband::tool
