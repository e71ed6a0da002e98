#pragma once

#include <string>
#include <vector>

#include "reading/merge.hpp"

namespace sideband::tool {

/// What a reader must know before trusting the profile, as sentences; empty if all is well.
std::vector<std::string> findings(const Merged& merged);

}  // namespace sideband::tool
