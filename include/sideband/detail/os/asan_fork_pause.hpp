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
/// waits for these objects to end, and new ones wait for the fork. Otherwise they do nothing.
class AsanForkPause {
 public:
  /// Call it after installing other fork handlers, so that this one runs before them.
  static void install() noexcept {
    if (!under_address_sanitizer()) return;
    [[maybe_unused]] static const int installed =
        ::pthread_atfork(&before_fork, &in_parent, &in_child);
  }

  AsanForkPause() noexcept {
    if (!under_address_sanitizer()) return;
    for (++state().working; state().forking.load() > 0; ++state().working) {
      --state().working;
      await_zero(state().forking);
    }
  }

  AsanForkPause(const AsanForkPause&) = delete;
  AsanForkPause& operator=(const AsanForkPause&) = delete;

  ~AsanForkPause() {
    if (under_address_sanitizer()) --state().working;
  }

 private:
  struct State {
    std::atomic<int> working;
    std::atomic<int> forking;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  /// Gives up after about five seconds.
  static void await_zero(const std::atomic<int>& count) noexcept {
    const SavedErrno saved;
    for (int round = 0; round < 10'000 && count.load() > 0; ++round)
      std::this_thread::sleep_for(std::chrono::microseconds{500});
  }

  static void before_fork() noexcept {
    ++state().forking;
    await_zero(state().working);
  }

  static void in_parent() noexcept { --state().forking; }

  static void in_child() noexcept {
    state().working.store(0);
    state().forking.store(0);
  }
};

}  // namespace sideband::detail
