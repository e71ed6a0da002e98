#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Runs a command, found on `PATH`, to its end. Signals that another process sends us are passed on
/// to it. The result is its exit status, or 128 plus the signal that killed it.
/// Meanwhile it calls `watch(pid)`, which returns how soon it wants the next call.
Result<int> run_and_wait(std::vector<std::string> command, const std::function<Nanos(int)>& watch);

}  // namespace sideband::tool
