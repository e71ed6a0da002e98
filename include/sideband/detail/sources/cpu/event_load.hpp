#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// Estimates whether events on each thread cost more than events on whole CPUs would. Events on
/// threads take a descriptor or a kilobyte of kernel memory for each thread on each CPU. They also
/// make each new thread copy one event for each CPU, and each context switch start and stop a
/// timer.
class EventLoad {
 public:
  static bool too_many(std::size_t threads, std::size_t cpus, std::size_t max_events) noexcept {
    constexpr std::size_t kMaxEvents = 2048;
    return threads * (cpus + 1) > std::min(max_events, kMaxEvents);
  }

  static std::size_t thread_count() {
    return parse_unsigned(read_field("/proc/self/status", "Threads")).value_or(0);
  }

  /// `started` counts all threads that were ever started. It measures over two seconds or more.
  bool is_heavy(std::uint64_t started, std::size_t cpus) {
    const Instant time = now();
    if (time < measured_at_ + std::chrono::seconds{2}) return false;
    const double seconds =
        std::chrono::duration<double>{time - std::exchange(measured_at_, time)}.count();
    const auto new_threads = static_cast<double>(started - std::exchange(started_, started));
    const std::int64_t switches = context_switches();
    return static_cast<double>(switches - std::exchange(switches_, switches)) / seconds >
               kMaxSwitchesPerSecond ||
           new_threads * static_cast<double>(cpus) / seconds > kMaxNewEventsPerSecond ||
           (new_threads != 0 && too_many(thread_count(), cpus, SIZE_MAX));
  }

 private:
  static constexpr double kMaxSwitchesPerSecond = 10'000;
  static constexpr double kMaxNewEventsPerSecond = 2'000;

  static std::int64_t context_switches() noexcept {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
  }

  Instant measured_at_ = now();
  std::uint64_t started_ = 0;
  std::int64_t switches_ = context_switches();
};

}  // namespace sideband::detail
