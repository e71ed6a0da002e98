#pragma once

#include <string>
#include <vector>

#include "diff/comparison.hpp"
#include "reading/merge.hpp"

// Flame graphs, as HTML that needs no other file.

namespace sideband::tool {

/// How to merge for `profile_page`.
MergeOptions page_merging(BatchKind kind);

/// The BPF programs' source is read from `files`.
std::string profile_page(const Merged& merged, const std::vector<RecordingPath>& files,
                         Subject subject);

std::string diff_page(const Comparison& comparison);

}  // namespace sideband::tool
