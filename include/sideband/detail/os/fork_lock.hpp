#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// Held around our calls into a library that a fork must not catch: the child would inherit its
/// locks, or its open `FILE`s, whose descriptors are not the application's. Never wait for the
/// network while holding it.
///
/// If it cannot be had in time, or after `disable`, the object tests false and the library must not
/// be called.
template <class Library>
class ForkLock {
 public:
  /// Call it before the first use.
  static void install() {
    [[maybe_unused]] static const int installed =
        ::pthread_atfork(&before_fork, &in_parent, &in_child);
  }

  static void disable() noexcept { shared().usable = false; }

  ForkLock() : lock_{shared().mutex, std::defer_lock} { take(lock_); }

  explicit operator bool() const noexcept { return lock_.owns_lock() && shared().usable; }

  /// Calls `wait` without the lock. Returns whether it has the lock again.
  template <class Wait>
  bool released_for(Wait wait) {
    lock_.unlock();
    wait();
    return take(lock_) && shared().usable;
  }

 private:
  /// In a forked child our thread can block for good, on a lock of the library's that another of
  /// the parent's threads held. So nobody waits for our lock without a limit.
  static constexpr std::chrono::seconds kTimeout{2};

  struct Shared {
    std::timed_mutex mutex;
    std::atomic<bool> usable{true};
    std::atomic<pthread_t> forking{};  ///< The thread that holds the mutex for a fork.
  };

  /// ThreadSanitizer sees only the lock that goes by the wall clock.
  static bool take(auto& mutex) {
    using SteadyTime = std::chrono::steady_clock::time_point;
    return mutex.try_lock() ||
           (under_thread_sanitizer()
                ? mutex.try_lock_until(wall_now() + kTimeout)
                : mutex.try_lock_until(SteadyTime{read_clock(CLOCK_MONOTONIC) + kTimeout}));
  }

  static void before_fork() {
    if (shared().usable && take(shared().mutex)) shared().forking = ::pthread_self();
  }

  static bool release_after_fork() {
    pthread_t self = ::pthread_self();
    const bool held = shared().forking.compare_exchange_strong(self, {});
    if (held) shared().mutex.unlock();
    return held;
  }

  static void in_parent() { release_after_fork(); }

  static void in_child() {
    if (release_after_fork()) return;
    disable();
    std::construct_at(&shared().mutex);
  }

  static Shared& shared() noexcept {
    static Shared state;
    return state;
  }

  std::unique_lock<std::timed_mutex> lock_;
};

/// Held from mapping an object of the kernel's until `MADV_DONTFORK`. A child that was forked in
/// between could write to that object, even after it has dropped its privileges.
using KernelMappingLock = ForkLock<struct KernelMapping>;

}  // namespace sideband::detail
