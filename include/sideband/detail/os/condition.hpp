#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "sideband/detail/os/futex.hpp"

namespace sideband::detail {

/// A condition variable that goes by the kernel's clock. The standard one asks a clock that a
/// library of the application's may have replaced.
class Condition {
 public:
  void notify() noexcept {
    changes_.fetch_add(1);
    futex_wake(changes_);
  }

  /// False if the time ran out before `holds()`.
  template <class Holds>
  bool wait(std::unique_lock<std::mutex>& lock, Holds holds, Instant deadline = Instant::max()) {
    while (!holds()) {
      const Instant present = now();
      if (present >= deadline) return false;
      const std::uint32_t seen = changes_.load();
      lock.unlock();
      futex_wait(changes_, seen, std::min<Nanos>(deadline - present, std::chrono::hours{24}));
      lock.lock();
    }
    return true;
  }

 private:
  Futex changes_{0};
};

}  // namespace sideband::detail
