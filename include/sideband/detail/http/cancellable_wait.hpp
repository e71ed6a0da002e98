#pragma once

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/poller.hpp"

namespace sideband::detail {

/// Lets one thread wait for descriptors, and another thread put a deadline on all those waits.
class CancellableWait {
 public:
  explicit CancellableWait(Wakeup wakeup) noexcept : wakeup_{std::move(wakeup)} {}

  /// No wait, present or future, lasts beyond `end`.
  void end_at(Instant end) noexcept {
    end_.store(end);
    wakeup_.signal();
  }

  /// The earlier of `deadline` and the time given to `end_at`.
  [[nodiscard]] Instant limit(Instant deadline) const noexcept {
    return std::min(deadline, end_.load());
  }

  /// False if the time ran out before `fd` was ready.
  [[nodiscard]] bool wait(int fd, short events, Instant deadline) const noexcept {
    for (;;) {
      const Nanos left = limit(deadline) - now();
      if (left <= Nanos{}) return false;
      std::array<pollfd, 2> watched{{{fd, events, 0}, {wakeup_.fd(), POLLIN, 0}}};
      wait_for_any(watched, left);
      if (watched[0].revents != 0) return true;
      if (watched[1].revents != 0) wakeup_.clear();
    }
  }

 private:
  Wakeup wakeup_;
  std::atomic<Instant> end_{Instant::max()};
};

}  // namespace sideband::detail
