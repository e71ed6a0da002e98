#pragma once

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

using Nanos = std::chrono::nanoseconds;

/// A time on the calendar.
using WallTime = std::chrono::time_point<std::chrono::system_clock, Nanos>;

inline Nanos to_nanos(const timespec& time) noexcept {
  return std::chrono::seconds{time.tv_sec} + Nanos{time.tv_nsec};
}

inline timespec to_timespec(Nanos time) noexcept {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {seconds.count(), (time - seconds).count()};
}

using ClockReader = int (*)(clockid_t, timespec*);

inline std::atomic<ClockReader>& clock_reader() noexcept {
  static constinit std::atomic<ClockReader> reader{&::clock_gettime};
  return reader;
}

/// Whether a thread of this process may be killed for reading the time stamp counter, as the C
/// library's clocks do.
inline std::atomic<bool>& tsc_is_forbidden() noexcept {
  static constinit std::atomic<bool> forbidden{false};
  return forbidden;
}

/// From now on, all clocks are read by system calls.
inline void stop_reading_tsc() noexcept {
  tsc_is_forbidden().store(true);
  clock_reader().store([](clockid_t clock, timespec* time) {
    return static_cast<int>(::syscall(SYS_clock_gettime, clock, time));
  });
}

/// Bypasses a library that replaces the clocks, such as libfaketime: the kernel's records have the
/// true time. It takes the loader's lock.
inline void use_true_clocks() noexcept {
  if (tsc_is_forbidden().load()) return;
  void* const libc = ::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (void* const reader = libc != nullptr ? ::dlsym(libc, "clock_gettime") : nullptr)
    clock_reader().store(reinterpret_cast<ClockReader>(reader));
}

inline Nanos read_clock(clockid_t clock) noexcept {
  timespec time{};
  clock_reader().load(std::memory_order_relaxed)(clock, &time);
  return to_nanos(time);
}

/// What the process's time namespace adds to the kernel's clocks. The times in perf records, and
/// BPF programs' load times, do not include these offsets.
struct ClockOffsets {
  static constinit inline std::atomic<Nanos> monotonic{Nanos{}};
  static constinit inline std::atomic<Nanos> boot{Nanos{}};
};

/// `CLOCK_MONOTONIC` without the time namespace's offset, as every perf record has it. So an
/// `Instant` must not be passed to a system call as an absolute time.
struct KernelClock {
  // NOLINTBEGIN(readability-identifier-naming): the standard's names.
  using duration = Nanos;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<KernelClock>;
  static constexpr bool is_steady = true;
  // NOLINTEND(readability-identifier-naming)

  static time_point now() noexcept {
    return time_point{read_clock(CLOCK_MONOTONIC) -
                      ClockOffsets::monotonic.load(std::memory_order_relaxed)};
  }
};

using Instant = KernelClock::time_point;

inline Instant now() noexcept { return KernelClock::now(); }

inline Nanos time_since_boot() noexcept {
  return read_clock(CLOCK_BOOTTIME) - ClockOffsets::boot.load(std::memory_order_relaxed);
}

inline WallTime wall_now() noexcept { return WallTime{read_clock(CLOCK_REALTIME)}; }

inline WallTime to_wall(Instant instant) noexcept { return wall_now() - (now() - instant); }

inline Nanos to_boot_time(Instant instant) noexcept {
  return time_since_boot() - (now() - instant);
}

inline Instant from_boot_time(Nanos since_boot) noexcept {
  return now() - (time_since_boot() - since_boot);
}

/// The CPU time of all of a process's threads, living and dead.
struct ProcessCpu {
  Nanos user{};
  Nanos system{};

  static ProcessCpu of(const rusage& usage) noexcept {
    const auto convert = [](const timeval& time) -> Nanos {
      return std::chrono::seconds{time.tv_sec} + std::chrono::microseconds{time.tv_usec};
    };
    return {convert(usage.ru_utime), convert(usage.ru_stime)};
  }

  static ProcessCpu read(int whose = RUSAGE_SELF) noexcept {
    rusage usage{};
    ::getrusage(whose, &usage);
    return of(usage);
  }

  [[nodiscard]] Nanos total() const noexcept { return user + system; }
};

}  // namespace sideband::detail
