#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>

#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/perf/event.hpp"

namespace sideband::detail {

/// A clock on the PMU's cycle counter. Its interrupt cannot be masked, so it also sees code that
/// runs with interrupts off. The cycles in a period are measured once, by spinning for 2 ms;
/// weights drift as far as the CPU's frequency does.
inline Result<SampleClock> cycle_clock(Nanos period) {
  // Some PMUs can count but not interrupt. To detect them, ask for samples, but too rarely to get
  // one.
  perf_event_attr attr = clock_event({period, std::uint64_t{1} << 40U});
  attr.exclude_kernel = 1;
  attr.exclude_callchain_kernel = 1;
  const auto counter = Descriptor::adopt(
      try_call(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC), "perf_event_open");
  if (!counter) return counter.error();

  const int fd = counter->get();
  const auto read_cycles = [fd] {
    std::uint64_t cycles = 0;
    return ::read(fd, &cycles, sizeof cycles) == sizeof cycles ? cycles : 0;
  };
  const std::uint64_t first = read_cycles();
  const Nanos start = read_clock(CLOCK_THREAD_CPUTIME_ID);
  Nanos spent{};
  while (spent < std::chrono::milliseconds{2}) {
    for (int round = 0; round < 200'000; ++round) asm volatile("");
    spent = read_clock(CLOCK_THREAD_CPUTIME_ID) - start;
  }
  const std::uint64_t last = read_cycles();
  if (last <= first) return Error{"the cycle counter does not move"};
  return SampleClock{period, (last - first) * static_cast<std::uint64_t>(period.count()) /
                                 static_cast<std::uint64_t>(spent.count())};
}

}  // namespace sideband::detail
