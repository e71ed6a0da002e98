// The compiled library's copy of the agent. With this macro, the public headers emit their
// definitions here for others to link.
#define SIDEBAND_BUILDING_LIBRARY

#include "sideband/agent.hpp"
#include "sideband/detail/agent/outside_agent.hpp"

namespace sideband::detail {

Result<RunningAgent::Handle> observe(const Config& config, int process, bool skips_agents) {
  return OutsideAgent::start(config, static_cast<TaskId>(process), skips_agents);
}

}  // namespace sideband::detail
