#pragma once

/// Starts and stops the agent from code.
///
///     auto agent = sideband::Agent::start({.dir = "/var/lib/shop/profiles"});
///     if (!agent) std::fprintf(stderr, "no profiling: %s\n", agent.error().message.c_str());

#include <exception>
#include <utility>

#include "sideband/base/health.hpp"
#include "sideband/config.hpp"
#include "sideband/os/result.hpp"
#include "sideband/runtime/runtime.hpp"

namespace sideband::inline v0_1_0 {

/// Profiles this process for as long as it lives. The destructor writes the last batch and stops,
/// within a second. In a forked child the object is inert, and the child may start its own.
///
/// `flush` and `health` may be called from any thread. Nothing here throws.
class Agent {
 public:
  /// Returns once all threads are being sampled. It fails for a wrong `config`, if the process has
  /// an agent already, or if perf events are denied. A folder that cannot be written is no failure:
  /// the agent logs it and keeps trying.
  static Result<Agent> start(const Config& config) noexcept {
    try {
      auto runtime = detail::Runtime::start(config);
      if (!runtime) return runtime.error();
      return Agent{std::move(*runtime)};
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

  /// Ends the current batch, and waits up to ten seconds for it to be in its file.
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

}  // namespace sideband::inline v0_1_0
