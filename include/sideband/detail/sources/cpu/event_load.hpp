#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sideband/detail/capture/source.hpp"

namespace sideband::detail {

/// Finds out when events on each thread no longer suit the target.
///
/// A new task's events each begin with a whole period, so a short task is never sampled. And they
/// take a descriptor or a kilobyte of kernel memory for each thread on each CPU, and make each
/// context switch start and stop a timer.
class EventLoad {
 public:
  explicit EventLoad(Target& target) : target_{&target}, switches_{context_switches()} {}

  static bool too_many(std::size_t threads, std::size_t cpus, std::size_t max_events) noexcept {
    constexpr std::size_t kMaxEvents = 2048;
    return threads * (cpus + 1) > std::min(max_events, kMaxEvents);
  }

  static std::size_t thread_count(const ProcessTable& processes) {
    std::size_t count = 0;
    for (const TaskId id : processes.confirmed())
      count += parse_unsigned(read_field(ProcessView{id}.path("status"), "Threads")).value_or(0);
    return count;
  }

  void count(const TaskEvent& event) {
    using enum TaskEvent::Type;
    if (event.type == process_forked) ++forked_;
    if (event.type == thread_started) has_new_threads_ = true;
    if (event.type == exited && !is_agent_thread_name(target_->names.name(event.thread))) ++ended_;
  }

  /// Each task that has ended has left up to a period unsampled on each CPU that it used.
  [[nodiscard]] bool misses_short_tasks() const noexcept { return ended_ >= 3 || forked_ >= 8; }

  /// It measures over two seconds or more.
  bool is_heavy(std::size_t cpus) {
    constexpr double kMaxSwitchesPerSecond = 10'000;
    const Instant time = now();
    if (time < measured_at_ + std::chrono::seconds{2}) return false;
    const double seconds =
        std::chrono::duration<double>{time - std::exchange(measured_at_, time)}.count();
    const std::int64_t switches = context_switches();
    return static_cast<double>(switches - std::exchange(switches_, switches)) / seconds >
               kMaxSwitchesPerSecond ||
           (std::exchange(has_new_threads_, false) &&
            too_many(thread_count(target_->processes), cpus, SIZE_MAX));
  }

 private:
  /// Of another process, only the main thread's are counted.
  [[nodiscard]] std::int64_t context_switches() const {
    std::uint64_t others = 0;
    for (const TaskId id : target_->processes.confirmed()) {
      if (id == own_process()) continue;
      const std::string status = read_file(ProcessView{id}.path("status"));
      for (const char* const key : {"voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"})
        others += parse_unsigned(find_field(status, key)).value_or(0);
    }
    rusage usage{};
    if (target_->options.root == own_process()) ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw + static_cast<std::int64_t>(others);
  }

  Target* target_;
  Instant measured_at_ = now();
  std::int64_t switches_;
  std::uint64_t ended_ = 0;
  std::uint64_t forked_ = 0;
  bool has_new_threads_ = false;
};

}  // namespace sideband::detail
