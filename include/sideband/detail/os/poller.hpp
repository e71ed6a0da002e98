#pragma once

#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "sideband/detail/os/asan_fork_pause.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/descriptor.hpp"

namespace sideband::detail {

/// Like `ppoll`. That fails at once if the application lowers RLIMIT_NOFILE below the number of
/// descriptors. This then sleeps briefly instead, so that the caller's loop does not spin.
inline void wait_for_any(std::span<pollfd> watched, std::optional<Nanos> timeout) noexcept {
  constexpr Nanos kBlindSleep = std::chrono::milliseconds{20};
  if (timeout) timeout = std::max(*timeout, Nanos{});
  const timespec limit = to_timespec(timeout.value_or(Nanos{}));
  const AsanForkPause::Asleep asleep;
  if (::ppoll(watched.data(), watched.size(), timeout ? &limit : nullptr, nullptr) >= 0 ||
      errno == EINTR)
    return;
  for (pollfd& entry : watched) entry.revents = 0;
  const timespec pause = to_timespec(std::min(timeout.value_or(kBlindSleep), kBlindSleep));
  ::nanosleep(&pause, nullptr);
}

/// Sleeps until an epoll descriptor has an event or another thread signals the wake-up. The events
/// are edge-triggered, and it discards them.
class Poller {
 public:
  Poller(const Wakeup& wakeup, const std::vector<int>& fds) : wakeup_{&wakeup} {
    watched_.push_back({wakeup.fd(), POLLIN, 0});
    for (const int fd : fds) watched_.push_back({fd, POLLIN, 0});
  }

  /// False if the application has closed our descriptors.
  [[nodiscard]] bool wait(std::optional<Nanos> timeout) {
    wait_for_any(watched_, timeout);
    bool still_open = wakeup_->fd() >= 0;
    for (pollfd& entry : watched_) {
      if ((entry.revents & POLLNVAL) != 0) still_open = false;
      if ((entry.revents & POLLIN) != 0 && &entry != &watched_.front()) discard_events(entry.fd);
    }
    if (watched_.front().revents != 0) wakeup_->clear();
    return still_open;
  }

 private:
  static void discard_events(int epoll) noexcept {
    std::array<epoll_event, 64> events{};
    ::epoll_wait(epoll, events.data(), events.size(), 0);
  }

  const Wakeup* wakeup_;
  std::vector<pollfd> watched_;
};

}  // namespace sideband::detail
