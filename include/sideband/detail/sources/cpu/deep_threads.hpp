#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Where perf events cannot copy deep stacks, timers sample those, and perf events all others. This
/// knows when that holds for each thread: its timer must show that it works.
class DeepThreads {
 public:
  /// For a sample of its timer. `until` is the end of the round, whose perf samples have been
  /// counted.
  bool counts_timer_sample(TaskId thread, Instant time, Instant until) {
    constexpr std::size_t kMaxThreads = 65536;
    if (threads_.size() >= kMaxThreads && !threads_.contains(thread)) return false;
    Timed& timed = threads_.try_emplace(thread, Timed{until}).first->second;
    timed.left_out = 0;
    return time > timed.since;
  }

  /// For a perf sample whose stack is too deep.
  bool leaves_to_timer(TaskId thread, Instant time) {
    const auto known = threads_.find(thread);
    if (known == threads_.end() || time <= known->second.since) return false;
    ++known->second.left_out;
    return true;
  }

  void on_exit(TaskId thread) { ended_.push_back(thread); }

  /// Call it after the timers' samples. It forgets the threads that have ended, and those whose
  /// timer has stopped. Returns how many samples were left to those timers in vain.
  std::uint64_t end_round(Nanos period) {
    const auto most = static_cast<std::uint64_t>(std::chrono::milliseconds{20} / period) + 3;
    for (const TaskId thread : std::exchange(ended_, {})) threads_.erase(thread);
    std::uint64_t lost = 0;
    std::erase_if(threads_, [&](const auto& entry) {
      const bool has_stopped = entry.second.left_out > most;
      lost += has_stopped ? entry.second.left_out : 0;
      return has_stopped;
    });
    return lost;
  }

 private:
  struct Timed {
    Instant since;
    std::uint64_t left_out = 0;  ///< Since its timer's last sample.
  };

  std::unordered_map<TaskId, Timed> threads_;
  std::vector<TaskId> ended_;
};

}  // namespace sideband::detail
