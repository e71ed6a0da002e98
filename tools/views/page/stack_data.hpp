#pragma once

#include <span>

#include "load/merged_profile.hpp"
#include "util/output_file.hpp"
#include "views/json.hpp"

namespace sideband::tool {

/// Writes an object's members without its braces. All text from a recording goes through here:
/// every `<` is escaped, so it cannot close the script element.
void write_members(const Json& object, const Write& write);

/// The stacks and labels of one profile, or of the two that are compared, as script/model.js
/// describes them. Each member is followed by a comma.
void write_stack_data(std::span<const MergedProfile* const> sides, const Write& write);

/// Likewise, unless there is no time to show.
void write_timeline(const Timeline& timeline, const Write& write);

}  // namespace sideband::tool
