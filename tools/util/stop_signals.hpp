#pragma once

#include <csignal>
#include <initializer_list>

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Blocks the signals that ask a command to end, so that it can clean up first.
class StopSignals {
 public:
  StopSignals() noexcept : StopSignals{SIGHUP, SIGINT, SIGPIPE, SIGTERM} {}

  StopSignals(std::initializer_list<int> signals) noexcept {
    ::sigemptyset(&signals_);
    for (const int signal : signals) ::sigaddset(&signals_, signal);
    ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  /// Sleeps for `time`, and returns true at once if one has arrived.
  [[nodiscard]] bool wait(Nanos time) const noexcept {
    const timespec limit = to_timespec(time);
    return ::sigtimedwait(&signals_, nullptr, &limit) > 0;
  }

 private:
  sigset_t signals_{};
};

}  // namespace sideband::tool
