#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

#include "sideband/detail/os/asan_fork_pause.hpp"
#include "sideband/detail/os/clock.hpp"

// Waiting for a word of memory, which may be shared with other processes. All of this is
// async-signal-safe.

namespace sideband::detail {

using Futex = std::atomic<std::uint32_t>;

/// Returns at once unless `word` is `expected`, and may return early. Only a wake-up with one of
/// `bits` reaches it.
inline void futex_wait(Futex& word, std::uint32_t expected, Nanos timeout,
                       std::uint32_t bits = FUTEX_BITSET_MATCH_ANY) noexcept {
  const timespec end = to_timespec(read_clock(CLOCK_MONOTONIC) + timeout);
  const AsanForkPause::Asleep asleep;
  ::syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, expected, &end, nullptr, bits);
}

inline void futex_wake(Futex& word, std::uint32_t bits = FUTEX_BITSET_MATCH_ANY) noexcept {
  ::syscall(SYS_futex, &word, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bits);
}

/// Waits until `holds(value)` for the word. False if the time ran out first.
template <class Holds>
bool futex_await(Futex& word, Nanos timeout, Holds holds) noexcept {
  for (const Instant end = now() + timeout;;) {
    const std::uint32_t value = word.load();
    if (holds(value)) return true;
    const Nanos left = end - now();
    if (left <= Nanos{}) return false;
    futex_wait(word, value, left);
  }
}

}  // namespace sideband::detail
