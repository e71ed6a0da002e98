#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Where timers and perf events both run, this decides which of them counts for a thread.
///
/// If timers came first, perf events count for the threads that they were attached to, and for the
/// tasks that have inherited them. If perf events came first, timers count for each new task until
/// it has run long enough for its events.
class ThreadSplit {
 public:
  enum class First : std::uint8_t { timers, perf };

  explicit ThreadSplit(First first) noexcept : first_{first} {}

  [[nodiscard]] bool is_full() const noexcept { return threads_.size() >= kMaxThreads; }
  [[nodiscard]] bool has(TaskId thread) const { return threads_.contains(thread); }

  void on_attach(TaskId thread) { threads_[thread] = {thread}; }

  /// For a task that perf events report.
  void on_start(TaskId thread, TaskId parent, Instant time) {
    if (time < since_ || is_full()) return;
    const auto known = threads_.find(parent);
    threads_[thread] = {known != threads_.end() ? known->second.attached : parent};
  }

  void on_exit(TaskId thread) {
    if (has(thread)) ended_.push_back(thread);
  }

  /// Call it once the timers' samples up to those exits have been read.
  void forget_ended() {
    for (const TaskId thread : std::exchange(ended_, {})) threads_.erase(thread);
  }

  /// Each sample stands for `period`.
  bool counts_perf_sample(TaskId thread, Instant time, Nanos period) {
    const auto known = threads_.find(thread);
    if (first_ == First::timers || known == threads_.end())
      return (known != threads_.end()) == (first_ == First::timers);
    Entry& entry = known->second;
    if (time > entry.grown_at) return true;
    entry.seen += period;
    if (entry.seen >= std::max<Nanos>(10 * period, std::chrono::milliseconds{100}))
      entry.grown_at = time;
    return false;
  }

  [[nodiscard]] bool counts_timer_sample(TaskId thread, Instant time) const {
    const auto known = threads_.find(thread);
    if (first_ == First::timers) return known == threads_.end();
    return known != threads_.end() && time <= known->second.grown_at;
  }

  /// The attached threads whose events some task still has. No record reports the end of one that
  /// has executed a program, so it looks in procfs.
  std::unordered_set<TaskId> attached_in_use() {
    std::erase_if(threads_, [](const auto& entry) {
      return procfs_is_ours() &&
             ::access(concat("/proc/", std::to_string(raw(entry.first))).c_str(), F_OK) != 0;
    });
    std::unordered_set<TaskId> used;
    for (const auto& [thread, entry] : threads_) used.insert(entry.attached);
    return used;
  }

 private:
  static constexpr std::size_t kMaxThreads = 65536;

  struct Entry {
    TaskId attached;  ///< The thread whose events it has.
    Nanos seen{};
    Instant grown_at = Instant::max();
  };

  First first_;
  Instant since_ = now();
  std::unordered_map<TaskId, Entry> threads_;
  std::vector<TaskId> ended_;
};

}  // namespace sideband::detail
