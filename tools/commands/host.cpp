#include <chrono>

#include "commands/commands.hpp"
#include "live/live_agent.hpp"
#include "sideband/config.hpp"
#include "util/stop_signals.hpp"

namespace sideband::tool {

ExitStatus run_host(const Variables& variables) {
  set_variables(variables, {{"SIDEBAND_DIR", "/var/lib/sideband"},
                            {"SIDEBAND_SERVICE", "bpf-host"},
                            {"SIDEBAND_LOG", "info"}});
  Config config = Config::from_env();
  if (!config.error.empty()) return fail({config.error}, ExitStatus::wrong_usage);
  if (config.bpf == BpfMode::off) {
    return fail({"SIDEBAND_BPF=off leaves `sideband host` nothing to do"}, ExitStatus::wrong_usage);
  }
  const StopSignals stop;
  const auto agent = LiveAgent::start(config);
  if (!agent) return fail(agent.error());
  while (!stop.wait(std::chrono::hours{1})) {
  }
  return ExitStatus::done;
}

}  // namespace sideband::tool
