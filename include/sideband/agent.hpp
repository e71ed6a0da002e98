#pragma once

/// Starts and stops the agent from code.
///
///     auto agent = sideband::Agent::start({.dir = "/var/lib/shop/profiles"});
///     if (!agent) std::fprintf(stderr, "no profiling: %s\n", agent.error().message.c_str());

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/base/health.hpp"
#include "sideband/config.hpp"
#include "sideband/os/result.hpp"
#include "sideband/runtime/runtime.hpp"

namespace sideband::inline v0_2_0 {

/// Profiles this process for as long as it lives. The destructor writes the last batch and stops,
/// within a second. In a forked child the object is that child's agent; under `ForkMode::ignore` it
/// is inert, and the child may start its own.
///
/// `flush` and `health` may be called from any thread. Nothing here throws.
class Agent {
 public:
  /// Returns once all threads are being sampled. It fails for a wrong `config`, if the process has
  /// an agent already, or if no sampler works. A folder or collector that cannot be
  /// reached is no failure: the agent logs it and keeps trying.
  static Result<Agent> start(const Config& config) noexcept {
    try {
      auto runtime = detail::Runtime::start(config);
      if (!runtime) return runtime.error();
      return Agent{std::move(*runtime)};
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

  /// Ends the current batch, and waits up to ten seconds for it to be in its file and uploaded. If
  /// the upload fails, that is the error, and the agent keeps trying.
  Result<void> flush() const noexcept {
    try {
      return runtime_ ? runtime_->flush() : Error{"the agent was moved", EINVAL};
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

  /// The sum over all finished batches. Call `flush` first to include the current one.
  [[nodiscard]] Health health() const noexcept {
    try {
      return runtime_ ? runtime_->health() : Health{};
    } catch (const std::exception&) {
      return {};
    }
  }

 private:
  explicit Agent(detail::Runtime::Handle runtime) noexcept : runtime_{std::move(runtime)} {}

  /// Short enough to need no allocation.
  static Error out_of_memory() noexcept { return {"out of memory", ENOMEM}; }

  detail::Runtime::Handle runtime_;
};

namespace detail {

/// Says why there will be no agent. Standard error may be a pipe that nobody reads, and its SIGPIPE
/// must not reach the host, so even this is written on a thread of ours.
inline void report_staying_off(const Config& config, const Error& cause) {
  // With nowhere to write, a warning is the likely reason: a misspelt or unsupported variable.
  const bool only_warnings = !config.enabled() && config.error.empty();
  std::string message =
      concat("not profiling: ",
             only_warnings ? "neither SIDEBAND_DIR nor SIDEBAND_URL is set" : cause.message);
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

/// It calls nothing, so an agent that is switched off touches no other page of code.
[[gnu::flatten]] inline bool any_variable_is_set() noexcept {
  constexpr std::string_view kPrefix = "SIDEBAND_";
  for (char** entry = ::environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::equal(kPrefix.begin(), kPrefix.end(), *entry, std::equal_to<>{})) return true;
  }
  return false;
}

[[gnu::noinline]] inline std::optional<Agent> start_as_variables_say() noexcept {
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

/// What `auto.hpp` and the preload library do. Only the first call in a process has any effect.
inline std::optional<Agent> start_from_environment() noexcept {
  return any_variable_is_set() ? start_as_variables_say() : std::nullopt;
}

}  // namespace detail
}  // namespace sideband::inline v0_2_0
