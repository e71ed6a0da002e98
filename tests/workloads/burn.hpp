#pragma once

#include <cstdint>
#include <ctime>

// Work with a known cost. It goes by the thread's own CPU clock, so a busy machine changes nothing.

namespace workload {

inline double thread_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// Keeps the call before it from becoming a jump, which would take the caller off the stack.
[[gnu::always_inline]] inline void keep_frame() { asm volatile("" ::: "memory"); }

/// Repeats `step` for this much CPU time, inside the calling function.
template <class Step>
[[gnu::always_inline]] inline void repeat_for(double seconds, Step step) {
  for (const double end = thread_seconds() + seconds; thread_seconds() < end;) step();
}

[[gnu::always_inline]] inline void burn(double seconds) {
  for (const double end = thread_seconds() + seconds; thread_seconds() < end;) {
    for (std::uint64_t value = 0, round = 0; round < 100'000; ++round) {
      value = value * value + round;
      asm volatile("" : "+r"(value));
    }
  }
}

}  // namespace workload

/// A function that keeps its own name and code: no inlining, cloning or merging.
#if defined(__clang__)
#define WORKLOAD_FUNCTION [[gnu::noinline]]
#else
#define WORKLOAD_FUNCTION [[gnu::noipa]]
#endif
