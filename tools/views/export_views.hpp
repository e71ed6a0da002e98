#pragma once

#include <string>

#include "load/merged_profile.hpp"
#include "util/output_file.hpp"

namespace sideband::tool {

/// A gzipped pprof profile, with the health warnings as comments.
Result<std::string> export_pprof(MergedProfile merged);

/// One `root;...;leaf count` line for each stack, sorted. Other processes' stacks start with
/// `[host];NAME`. The count is in periods for a periodic kind, in microseconds for other times, and
/// otherwise in the unit of the weight.
void write_folded(const MergedProfile& merged, const Write& write);

}  // namespace sideband::tool
