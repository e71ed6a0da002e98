#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sideband/detail/config/settings.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// The result of trying one feature that an agent uses.
struct Check {
  enum class Outcome : std::uint8_t { works, limited, fails };

  std::string name;   ///< A stable key, for JSON.
  std::string title;  ///< What it gives the user.
  Outcome outcome = Outcome::works;
  std::string detail = {};  ///< The cause and the remedy.
};

/// Fails if an agent would refuse the settings for uploads. `config` has a URL.
Result<void> check_destination(const Config& config);

/// Runs each check against the real kernel, and leaves nothing behind.
std::vector<Check> check_machine(const Config& config);

/// Whether an agent would choose timers even if perf events work.
bool prefers_timers(const Config& config);

}  // namespace sideband::tool
