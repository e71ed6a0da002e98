#pragma once

#include <string>
#include <vector>

#include "load/merged_profile.hpp"

namespace sideband::tool {

/// For each module without symbols that has a large share of the samples: how to get its names.
std::vector<std::string> symbol_advice(const Profile& profile);

}  // namespace sideband::tool
