#pragma once

#include <memory>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/os/result.hpp"

namespace sideband::detail {

/// What an `Agent` holds. A process may have several copies of the agent's code, in different
/// libraries. Virtual calls reach the copy that started this one.
class RunningAgent {
 public:
  struct Stop {
    void operator()(RunningAgent* agent) const noexcept { agent->stop_and_delete(); }
  };
  using Handle = std::unique_ptr<RunningAgent, Stop>;

  RunningAgent(const RunningAgent&) = delete;
  RunningAgent& operator=(const RunningAgent&) = delete;

  /// Other threads may be inside the calls below, which still work afterwards. Only the first
  /// call has an effect.
  virtual void stop() noexcept = 0;
  virtual Result<void> flush() noexcept = 0;
  [[nodiscard]] virtual Health health() const noexcept = 0;
  virtual Result<void> change(const SettingsChange& change) noexcept = 0;

 protected:
  RunningAgent() = default;
  virtual ~RunningAgent() = default;

 private:
  virtual void stop_and_delete() noexcept = 0;
};

}  // namespace sideband::detail
