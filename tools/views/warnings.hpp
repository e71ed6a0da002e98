#pragma once

#include <string>
#include <vector>

#include "load/merged_profile.hpp"

namespace sideband::tool {

/// What a reader must know before trusting the profile, as sentences; empty if all is well.
std::vector<std::string> health_warnings(const MergedProfile& merged);

/// Only the warnings about BPF programs.
std::vector<std::string> program_warnings(const MergedProfile& merged);

/// Whether the kernel's count of a program's time and its samples are too far apart for chance.
bool samples_disagree(const MergedProfile& merged, const MergedProgram& program);

}  // namespace sideband::tool
