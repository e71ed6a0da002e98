#pragma once

#include <cstdint>
#include <vector>

#include "selecting/moment.hpp"
#include "sideband/detail/format/model.hpp"

namespace sideband::tool {

/// How much of a batch is left. After `nothing`, the batch is of no further use.
enum class Kept : std::uint8_t { nothing, part, all };

/// Leaves the wanted samples, as far as they fall in `range`, which is not empty. The batch stays
/// valid. Its health still describes all that the agent saw.
Kept cut_batch(Profile& batch, const std::vector<bool>& wanted, const TimeRange& range);

/// The batch without the strings, functions and locations that no sample refers to.
Profile without_unused(Profile batch);

}  // namespace sideband::tool
