#pragma once

#include <span>

#include "load/merged_profile.hpp"
#include "views/json.hpp"

namespace sideband::tool {

/// The stacks and labels of one profile, or of the two that are compared, as script/model.js
/// describes them.
Json stack_data(std::span<const MergedProfile* const> sides);

/// Null if there is no time to show.
Json timeline_data(const Timeline& timeline);

}  // namespace sideband::tool
