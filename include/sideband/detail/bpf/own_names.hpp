#pragma once

#include "sideband/detail/os/version.hpp"

// The names of the agent's own filters. Recordings hold them, so they cannot change.

namespace sideband::detail {

inline constexpr const char* kProcessFilterName = "sideband_own";
inline constexpr const char* kForkTrackerName = "sideband_fork";
inline constexpr const char* kEndTrackerName = "sideband_end";
inline constexpr const char* kSwitchFilterName = "sideband_waits";

}  // namespace sideband::detail
