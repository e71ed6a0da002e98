#pragma once

#include "sideband/detail/os/version.hpp"

// The names of the agent's own perf event filters. Recordings hold them, so they cannot change.

namespace sideband::detail {

inline constexpr const char* kProcessFilterName = "sideband_own";
inline constexpr const char* kSwitchFilterName = "sideband_waits";

}  // namespace sideband::detail
