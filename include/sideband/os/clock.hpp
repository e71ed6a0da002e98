#pragma once

#include <sys/resource.h>

#include <chrono>
#include <cstdint>
#include <ctime>

#include "sideband/os/version.hpp"

namespace sideband::detail {

using Nanos = std::chrono::nanoseconds;

/// A time on `CLOCK_MONOTONIC`, the clock of every perf record.
using Instant = std::chrono::time_point<std::chrono::steady_clock, Nanos>;

/// A time on the calendar.
using WallTime = std::chrono::time_point<std::chrono::system_clock, Nanos>;

inline Nanos to_nanos(const timespec& time) noexcept {
  return std::chrono::seconds{time.tv_sec} + Nanos{time.tv_nsec};
}

inline timespec to_timespec(Nanos time) noexcept {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {seconds.count(), (time - seconds).count()};
}

inline Nanos read_clock(clockid_t clock) noexcept {
  timespec time{};
  ::clock_gettime(clock, &time);
  return to_nanos(time);
}

inline Instant now() noexcept { return Instant{read_clock(CLOCK_MONOTONIC)}; }

inline WallTime wall_now() noexcept { return WallTime{read_clock(CLOCK_REALTIME)}; }

inline WallTime to_wall(Instant instant) noexcept { return wall_now() - (now() - instant); }

inline Nanos to_boot_time(Instant instant) noexcept {
  return read_clock(CLOCK_BOOTTIME) - (now() - instant);
}

inline Instant from_boot_time(Nanos since_boot) noexcept {
  return now() - (read_clock(CLOCK_BOOTTIME) - since_boot);
}

/// The CPU time of all of the process's threads, living and dead.
struct ProcessCpu {
  Nanos user{};
  Nanos system{};

  static ProcessCpu read() noexcept {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    const auto convert = [](const timeval& time) -> Nanos {
      return std::chrono::seconds{time.tv_sec} + std::chrono::microseconds{time.tv_usec};
    };
    return {convert(usage.ru_utime), convert(usage.ru_stime)};
  }
};

}  // namespace sideband::detail
