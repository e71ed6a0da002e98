#pragma once

/// Starts the agent before `main` if `SIDEBAND_DIR` is set, and writes the last batch at exit.
/// Without the variable it creates no thread, descriptor or handler.
///
/// It is harmless in several translation units and libraries, but is best given a source file of
/// its own: it takes a while to compile, and brings in the headers of libbpf and libdw.

#include <cerrno>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/agent.hpp"

namespace sideband::detail {

/// Says why there will be no agent. Standard error may be a pipe that nobody reads, and its SIGPIPE
/// must not reach the host, so even this is written on a thread of ours.
inline void report_staying_off(const Config& config, const Error& cause) {
  // With no folder set, a warning is the likely reason: a misspelt or unsupported variable.
  const bool only_warnings = !config.enabled() && config.error.empty();
  std::string message =
      concat("not profiling: ", only_warnings ? "SIDEBAND_DIR is not set" : cause.message);
  if (!validate(config)) {
    for (const std::string& warning : config.warnings) message += concat("; ", warning);
  }
  const auto log = std::make_shared<Log>(config);
  log->write(LogLevel::warn, message);
  log->close();
  if (auto thread = Thread::start("sideband-log", [log] { log->deliver(); })) {
    thread->join_or_abandon(now() + std::chrono::seconds{1});
  }
}

inline std::optional<Agent> start_from_environment() noexcept {
  const int saved_errno = errno;
  const Uncancellable uncancellable;
  std::optional<Agent> agent;
  try {
    const Config config = Config::from_env();
    const bool wanted = config.enabled() || !config.error.empty() || !config.warnings.empty();
    if (wanted && claim(process_slot().automatic_pid)) {
      auto started = Agent::start(config);
      if (started) {
        agent = std::move(*started);
      } else if (started.error().code != EALREADY) {
        report_staying_off(config, started.error());
      }
    }
  } catch (const std::exception&) {
    // Out of memory before main: the host will have its own trouble to report.
  }
  errno = saved_errno;
  return agent;
}

/// Constructed before the host's own statics and so destroyed after them, which puts both in the
/// profile.
struct AutomaticAgent {
  std::optional<Agent> agent = start_from_environment();
};

[[gnu::visibility("hidden"), gnu::init_priority(101)]] inline const AutomaticAgent kAutomaticAgent;

}  // namespace sideband::detail
