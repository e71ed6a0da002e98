#pragma once

#include <string>
#include <vector>

#include "load/merger.hpp"
#include "views/diff/comparison.hpp"

// Flame graphs, as HTML that needs no other file.

namespace sideband::tool {

/// How to merge for `profile_page`.
MergeOptions page_merging(const ProfileKind& kind);

/// The BPF programs' source is read from `files`.
std::string profile_page(const MergedProfile& merged, const std::vector<RecordingPath>& files,
                         Scope scope);

std::string diff_page(const Comparison& comparison);

}  // namespace sideband::tool
