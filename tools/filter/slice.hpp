#pragma once

#include <cstdint>
#include <vector>

#include "model/time_range.hpp"
#include "sideband/detail/format/model.hpp"

namespace sideband::tool {

/// What a filter did to a batch. A dropped batch must not be used any further.
enum class FilterResult : std::uint8_t { dropped, changed, unchanged };

/// Keeps only the wanted samples, and of those only the part that falls in `range`, which is not
/// empty. The batch stays valid. Its health is not reduced.
FilterResult slice_batch(Profile& batch, const std::vector<bool>& wanted, const TimeRange& range);

}  // namespace sideband::tool
