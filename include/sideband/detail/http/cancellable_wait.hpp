#pragma once

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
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
    std::array<pollfd, 1> watched{{{fd, events, 0}}};
    wait(watched, deadline);
    return watched[0].revents != 0;
  }

  /// Returns once one of them has `revents`, or the time has run out.
  template <std::size_t Count>
  void wait(std::array<pollfd, Count>& watched, Instant deadline) const noexcept {
    std::array<pollfd, Count + 1> all{};
    std::copy(watched.begin(), watched.end(), all.begin());
    for (Nanos left{}; (left = limit(deadline) - now()) > Nanos{};) {
      all.back() = {wakeup_.fd(), POLLIN, 0};
      wait_for_any(all, left);
      std::copy(all.begin(), all.end() - 1, watched.begin());
      if (std::any_of(watched.begin(), watched.end(),
                      [](const pollfd& at) { return at.revents != 0; }))
        return;
      if (all.back().revents != 0) wakeup_.clear();
    }
  }

 private:
  Wakeup wakeup_;
  std::atomic<Instant> end_{Instant::max()};
};

}  // namespace sideband::detail
