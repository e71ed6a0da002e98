#pragma once

#include <vector>

#include "load/merger.hpp"

namespace sideband::tool {

/// Merges the selected part of the batches of one kind. For a snapshot kind, that is each process's
/// last batch in the selected time. It fails if the selection matches nothing.
Result<MergedProfile> merge_selected(const std::vector<RecordingPath>& files,
                                     const Selection& selection, const MergeOptions& options);

/// The same without a selection.
MergedProfile merge_recordings(const std::vector<RecordingPath>& files, const ProfileKind& kind);

/// Merges batches of one kind that are already in memory, and lists all their programs.
MergedProfile merge_batches(const std::vector<Profile>& batches,
                            const ProfileKind& kind = kCpuKind);

}  // namespace sideband::tool
