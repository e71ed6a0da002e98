#pragma once

#include <string>

#include "load/merge.hpp"

namespace sideband::tool {

/// A gzipped pprof profile, with the health warnings as comments.
Result<std::string> export_pprof(MergedProfile merged);

/// One `root;...;leaf count` line for each stack, sorted. Other processes' stacks start with
/// `[host];NAME`. Waits count in microseconds.
std::string export_folded(const MergedProfile& merged);

}  // namespace sideband::tool
