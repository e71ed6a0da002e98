#pragma once

#include <vector>

#include "load/merger.hpp"
#include "util/output_file.hpp"
#include "views/diff/comparison.hpp"

// Flame graphs, as HTML that needs no other file.

namespace sideband::tool {

/// How to merge for `write_profile_page`.
MergeOptions page_merging(const ProfileKind& kind);

/// The BPF programs' source is read from `files`.
void write_profile_page(const MergedProfile& merged, const std::vector<RecordingPath>& files,
                        Scope scope, const Write& write);

void write_diff_page(const Comparison& comparison, const Write& write);

}  // namespace sideband::tool
