#pragma once

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/agent/libraries.hpp"
#include "sideband/detail/agent/runtime.hpp"
#include "sideband/detail/config/environment.hpp"
#include "sideband/detail/process/launcher.hpp"

// The start before `main`, by `auto.hpp` or the preload library.

namespace sideband::detail {

/// Logs why there will be no agent. Standard error may be a pipe that nobody reads, and its SIGPIPE
/// must not reach the application, so even this is written on a thread of the agent's.
inline void report_staying_off(const Config& config, const Error& cause) {
  // With nowhere to write, a warning is the likely reason: a misspelt or unsupported variable.
  const bool only_warnings = !config.enabled() && config.error.empty();
  std::string message =
      concat("not profiling: ",
             only_warnings ? "none of SIDEBAND_DIR, SIDEBAND_URL and SIDEBAND_LISTEN is set"
                           : cause.message);
  if (!validate(config)) {
    for (const std::string& warning : config.warnings) message += concat("; ", warning);
  }
  const auto log = std::make_shared<Log>(config);
  log->write(LogLevel::warn, message);
  log->close();
  if (auto thread = Thread::start("sideband-log", [log] { log->deliver(); })) {
    thread->join_or_abandon(now() + std::chrono::seconds{1});
  } else if (pollfd output{STDERR_FILENO, POLLOUT, 0};
             ::poll(&output, 1, 0) == 1 && output.revents == POLLOUT) {
    log->deliver();  // The lack of threads is the likely cause.
  }
}

/// It calls no function, so an agent that is switched off touches no other page of code.
[[gnu::flatten]] inline bool any_variable_is_set() noexcept {
  constexpr std::string_view kPrefix = "SIDEBAND_";
  for (char** entry = ::environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::equal(kPrefix.begin(), kPrefix.end(), *entry, std::equal_to<>{})) return true;
  }
  return false;
}

/// Null if there is to be no agent, or another copy of this code has had its try already.
[[gnu::noinline]] inline RunningAgent::Handle start_automatically() noexcept {
  const SavedErrno saved;
  const Uncancellable uncancellable;
  RunningAgent::Handle agent;
  try {
    Config config = read_own_environment();
    if (!config.listen.empty() && is_launcher()) {
      config.listen.clear();
      if (!config.enabled()) return agent;
    }
    const bool wanted = config.enabled() || !config.error.empty() || !config.warnings.empty();
    if (wanted && claim(process_slot().automatic_pid)) {
      auto* const load = validate(config) ? &load_private_libraries : nullptr;
      const Result<void> loaded = load != nullptr ? load(config) : Result<void>{};
      auto started = loaded ? Runtime::start(config, Runtime::Lifetime::process) : loaded.error();
      if (started) {
        agent = std::move(*started);
      } else if (started.error().code != EALREADY) {
        report_staying_off(config, started.error());
      }
    }
  } catch (const std::exception&) {
    // Out of memory before main: the application will have its own trouble to report.
  }
  return agent;
}

}  // namespace sideband::detail
