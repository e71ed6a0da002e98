#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/saved_errno.hpp"

namespace sideband::detail {

/// AddressSanitizer's allocator may stay locked in a child that is forked while another thread is
/// in it. The child then hangs, at the latest in its leak check. So under that sanitizer, a fork
/// waits until the agent's threads are asleep, and they stay so until it is done. Otherwise this
/// does nothing.
class AsanForkPause {
 public:
  /// Around a wait, on any thread.
  class Asleep {
   public:
    Asleep() noexcept : was_awake_{leave()} {}
    Asleep(const Asleep&) = delete;
    Asleep& operator=(const Asleep&) = delete;

    ~Asleep() {
      if (!was_awake_) return;
      for (++state().awake; state().forking.load() > 0; ++state().awake) {
        --state().awake;
        await_zero(state().forking);
      }
      adopt();
    }

   private:
    bool was_awake_;
  };

  /// Call it before installing fork handlers that wake a thread, so that this one runs after them.
  static void install() noexcept {
    if (!under_address_sanitizer()) return;
    [[maybe_unused]] static const int installed =
        ::pthread_atfork(&before_fork, &in_parent, &in_child);
  }

  /// A thread counts as awake from before it is created. Take that back with -1 if it is not.
  static void expect_threads(int count) noexcept {
    if (under_address_sanitizer()) state().awake += count;
  }

  /// For the thread that was expected.
  static void adopt() noexcept {
    if (under_address_sanitizer()) is_awake() = true;
  }

  /// Returns whether this thread was awake.
  static bool leave() noexcept {
    if (!under_address_sanitizer() || !is_awake()) return false;
    is_awake() = false;
    --state().awake;
    return true;
  }

 private:
  struct State {
    std::atomic<int> awake;
    std::atomic<int> forking;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  static bool& is_awake() noexcept {
    static constinit thread_local bool own = false;
    return own;
  }

  /// Gives up after about five seconds.
  static void await_zero(const std::atomic<int>& count) noexcept {
    const SavedErrno saved;
    for (int round = 0; round < 10'000 && count.load() > 0; ++round)
      std::this_thread::sleep_for(std::chrono::microseconds{500});
  }

  /// One of the agent's threads may fork too, in the application's log callback.
  static void before_fork() noexcept {
    ++state().forking;
    state().awake -= is_awake() ? 1 : 0;
    await_zero(state().awake);
  }

  static void in_parent() noexcept {
    state().awake += is_awake() ? 1 : 0;
    --state().forking;
  }

  static void in_child() noexcept {
    state().awake.store(is_awake() ? 1 : 0);
    state().forking.store(0);
  }
};

}  // namespace sideband::detail
