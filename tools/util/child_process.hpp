#pragma once

#include <string>
#include <vector>

#include "util/console.hpp"

namespace sideband::tool {

/// Runs a command, found on `PATH`, to its end. Signals that another process sends us are passed on
/// to it. The result is its exit status, or 128 plus the signal that killed it.
Result<int> run_and_wait(std::vector<std::string> command);

}  // namespace sideband::tool
