#pragma once

#include <chrono>
#include <mutex>
#include <thread>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// The result tests false if the mutex stays taken for a second. That is for code on the way to
/// `exit`, which a signal handler may call while its own thread holds the mutex.
inline std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) noexcept {
  std::unique_lock lock{mutex, std::try_to_lock};
  for (int round = 0; round < 1000 && !lock; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    lock = std::unique_lock{mutex, std::try_to_lock};
  }
  return lock;
}

}  // namespace sideband::detail
