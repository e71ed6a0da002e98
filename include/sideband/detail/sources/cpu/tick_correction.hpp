#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Keeps the total of each long-lived thread's samples at its exact CPU time.
///
/// Timers count the kernel's ticks. On a busy CPU a thread often starts at one tick and stops
/// before the next, so it meets fewer than its share. A short thread is left alone: the time
/// between its samples says little about the time before the first and after the last.
class TickCorrection {
 public:
  explicit TickCorrection(Nanos period) noexcept : period_{period} {}

  /// A timer that is set anew forgets what was due since the last tick, but that stays owed here.
  void set_period(Nanos period) noexcept { period_ = period; }

  /// How many periods a sample stands for, which may be none. Its timer has counted `periods`, and
  /// its thread's exact clock was at `cpu`. Each thread's samples come in order.
  std::int64_t correct(TaskId thread, Nanos cpu, std::int64_t periods) {
    constexpr Nanos kLongLived = std::chrono::milliseconds{100};
    constexpr Nanos kLongestTick = std::chrono::milliseconds{10};
    constexpr Nanos kMaxStep = std::chrono::minutes{1};
    if (threads_.size() >= kMaxThreads) threads_.clear();
    const auto [entry, is_new] = threads_.try_emplace(thread);
    Thread& known = entry->second;
    // Another thread may have its id by now.
    if (is_new || cpu < known.cpu || cpu - known.cpu > kMaxStep) {
      known = {cpu, cpu, {}};
      return periods;
    }
    known.owed += cpu - known.cpu - periods * period_;
    known.cpu = cpu;
    known.is_active = true;
    if (cpu - known.first_cpu < kLongLived || std::chrono::abs(known.owed) < period_ + kLongestTick)
      return periods;
    const std::int64_t more = std::max(known.owed / period_, -periods);
    known.owed -= more * period_;
    return periods + more;
  }

  /// Call it when some of the thread's time is not to be charged to its next sample.
  void forget(TaskId thread) { threads_.erase(thread); }

  /// Forgets the threads that have had no sample since the last call.
  void forget_inactive() {
    std::erase_if(threads_, [](const auto& entry) { return !entry.second.is_active; });
    for (auto& [id, thread] : threads_) thread.is_active = false;
  }

 private:
  static constexpr std::size_t kMaxThreads = 65536;

  struct Thread {
    Nanos first_cpu;
    Nanos cpu;
    Nanos owed;  ///< Its exact time, less what its samples stand for.
    bool is_active = true;
  };

  Nanos period_;
  std::unordered_map<TaskId, Thread> threads_;
};

}  // namespace sideband::detail
