#pragma once

/// Starts and stops the agent from code.
///
///     auto agent = sideband::Agent::start({.dir = "/var/lib/shop/profiles"});
///     if (!agent) std::fprintf(stderr, "no profiling: %s\n", agent.error().message.c_str());

#include <cerrno>
#include <optional>
#include <utility>

#include "sideband/config.hpp"
#include "sideband/detail/agent/running_agent.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/os/result.hpp"

namespace sideband::inline v0_3_0 {

namespace detail {
struct AutomaticAgent;
class SharedAgent;
}  // namespace detail

/// Profiles this process and its forked children for as long as it lives. The destructor writes the
/// last batch and stops, within a second; children that are still running then take over.
///
/// In a forked child, `flush`, `health` and `change` reach the agent of the whole tree, and the
/// destructor takes the child out of the profile. Under `ForkMode::ignore` the object does nothing
/// there.
///
/// Those three may be called from any thread. Nothing here throws.
class Agent {
 public:
  /// Returns once all threads are being sampled. It fails for a wrong `config`, if the process has
  /// an agent already, or if no sampler works. A folder or collector that cannot be reached is no
  /// failure: the agent logs it and keeps trying.
  static Result<Agent> start(const Config& config) noexcept { return start_impl(config, nullptr); }

  /// Ends the current batch, and waits up to ten seconds for it to be in its file and uploaded. If
  /// the upload fails, that is the error. The agent keeps trying, unless the server has refused the
  /// batch for good.
  Result<void> flush() const noexcept {
    return running_ ? running_->flush() : Error{"agent was moved", EINVAL};
  }

  /// The sum over all finished batches. Call `flush` first to include the current one.
  [[nodiscard]] Health health() const noexcept { return running_ ? running_->health() : Health{}; }

  /// Changes the rate, or the kinds that are recorded, in the whole tree of processes. It ends the
  /// current batch, and returns once the agent has applied the change or says why it could not.
  Result<void> change(const SettingsChange& change) const noexcept {
    return running_ ? running_->change(change) : Error{"agent was moved", EINVAL};
  }

 private:
  friend struct detail::AutomaticAgent;
  friend class detail::SharedAgent;

  explicit Agent(detail::RunningAgent::Handle running) noexcept : running_{std::move(running)} {}

  static Result<Agent> start_impl(const Config& config,
                                  detail::StandardLibraryTag /*tag*/) noexcept;

  /// Empty if the variables ask for no agent. Only the first call in a process has any effect. The
  /// library that contains `owner` then stays loaded.
  static std::optional<Agent> start_from_environment(const void* owner,
                                                     detail::StandardLibraryTag /*tag*/) noexcept;

  detail::RunningAgent::Handle running_;
};

namespace detail {

/// The agent that `auto.hpp` and the preload library start.
struct AutomaticAgent {
  std::optional<Agent> agent = Agent::start_from_environment(this, nullptr);
};

}  // namespace detail
}  // namespace sideband::inline v0_3_0

// The compiled library has these definitions, and whoever links it defines SIDEBAND_COMPILED.
#if !defined(SIDEBAND_COMPILED) || defined(SIDEBAND_BUILDING_LIBRARY)

#include "sideband/detail/agent/automatic_start.hpp"
#include "sideband/detail/agent/runtime.hpp"

#ifdef SIDEBAND_BUILDING_LIBRARY
#define SIDEBAND_DEFINITION [[gnu::visibility("default")]]
#else
#define SIDEBAND_DEFINITION inline
#endif

// NOLINTBEGIN(misc-definitions-in-headers): they are inline except in one file of the library.
namespace sideband::inline v0_3_0 {

SIDEBAND_DEFINITION Result<Agent> Agent::start_impl(const Config& config,
                                                    detail::StandardLibraryTag /*tag*/) noexcept {
  auto running = detail::Runtime::start(config);
  if (!running) return running.error();
  return Agent{std::move(*running)};
}

SIDEBAND_DEFINITION std::optional<Agent> Agent::start_from_environment(
    const void* owner, detail::StandardLibraryTag /*tag*/) noexcept {
  auto running = detail::any_variable_is_set() ? detail::start_automatically() : nullptr;
  if (!running) return std::nullopt;
  detail::keep_loaded(owner);
  return Agent{std::move(running)};
}

}  // namespace sideband::inline v0_3_0
// NOLINTEND(misc-definitions-in-headers)

#undef SIDEBAND_DEFINITION
#endif
