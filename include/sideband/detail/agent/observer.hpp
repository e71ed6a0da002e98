#pragma once

#include "sideband/detail/agent/running_agent.hpp"
#include "sideband/detail/config/settings.hpp"

namespace sideband::detail {

/// Profiles another process and its descendants from outside, by perf events, until the result is
/// destroyed. With `skips_agents`, a process is left out while it has an agent of its own.
///
/// Only the static library defines it, for the tool.
Result<RunningAgent::Handle> observe(const Config& config, int process, bool skips_agents);

}  // namespace sideband::detail
