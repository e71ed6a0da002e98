#pragma once

#include <cstdint>
#include <vector>

#include "model/time_range.hpp"
#include "sideband/detail/format/model.hpp"

namespace sideband::tool {

/// What a filter did to a batch. A dropped batch must not be used any further.
enum class FilterResult : std::uint8_t { dropped, changed, unchanged };

/// Leaves the wanted samples, as far as they fall in `range`, which is not empty. The batch stays
/// valid. Its health still describes all that the agent saw.
FilterResult slice_batch(Profile& batch, const std::vector<bool>& wanted, const TimeRange& range);

}  // namespace sideband::tool
