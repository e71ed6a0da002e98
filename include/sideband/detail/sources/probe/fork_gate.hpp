#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "sideband/detail/os/futex.hpp"

namespace sideband::detail {

/// Holds a `fork` back until the probes would see the child's first call. It is also what the probe
/// thread sleeps on. A process has one.
class ForkGate {
 public:
  /// For the thread that is about to fork.
  static void pass() noexcept {
    if (state().closed.load() == 0) return;
    state().wanted.store(true);
    wake_probe_thread();
    if (!futex_await(state().closed, std::chrono::seconds{1},
                     [](std::uint32_t closed) { return closed == 0; }))
      open();
  }

  static void close() noexcept { state().closed.store(1); }

  static void open() noexcept {
    if (state().closed.exchange(0) != 0) futex_wake(state().closed);
  }

  /// Whether a thread has come to the closed gate since the last call.
  static bool take_wanted() noexcept { return state().wanted.exchange(false); }

  static void wake_probe_thread() noexcept {
    state().woken.store(1);
    futex_wake(state().woken);
  }

  static void sleep(Nanos timeout) noexcept {
    futex_wait(state().woken, 0, timeout);
    state().woken.store(0);
  }

 private:
  struct State {
    Futex closed;
    Futex woken;
    std::atomic<bool> wanted;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }
};

}  // namespace sideband::detail
