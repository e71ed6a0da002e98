#pragma once

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/result.hpp"

namespace sideband::detail {

/// Only the preload library defines this, and its address is null elsewhere. It loads the libraries
/// that the agent needs under these settings. Call it once, before any of them is used.
[[gnu::weak, gnu::visibility("hidden")]] Result<void> load_private_libraries(const Config& config);

}  // namespace sideband::detail
