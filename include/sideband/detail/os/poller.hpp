#pragma once

#include <poll.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/descriptor.hpp"

namespace sideband::detail {

/// Sleeps until a descriptor is readable or another thread signals the wake-up.
class Poller {
 public:
  Poller(const Wakeup& wakeup, const std::vector<int>& fds) : wakeup_{&wakeup} {
    watched_.push_back({wakeup.fd(), POLLIN, 0});
    for (const int fd : fds) watched_.push_back({fd, POLLIN, 0});
  }

  /// False if the application has closed our descriptors.
  [[nodiscard]] bool wait(std::optional<Nanos> timeout) {
    const timespec limit = to_timespec(std::max(timeout.value_or(Nanos{}), Nanos{}));
    ::ppoll(watched_.data(), watched_.size(), timeout ? &limit : nullptr, nullptr);
    bool still_open = wakeup_->fd() >= 0;
    for (pollfd& entry : watched_) {
      if ((entry.revents & POLLNVAL) != 0) still_open = false;
      // A hang-up persists, and would turn the wait into a spin.
      if ((entry.revents & (POLLHUP | POLLERR)) != 0) entry.fd = -1;
    }
    if (watched_.front().revents != 0) wakeup_->clear();
    return still_open;
  }

 private:
  const Wakeup* wakeup_;
  std::vector<pollfd> watched_;
};

}  // namespace sideband::detail
