#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/perf/records.hpp"

namespace sideband::detail {

/// The name that each thread had at the time of the record being read. procfs cannot tell that once
/// a thread has been renamed or has exited.
class TaskNames {
 public:
  void set(TaskId thread, std::string_view name) {
    if (tasks_.size() >= kMaxTasks) tasks_.clear();
    tasks_[thread] = {std::string{name}, false};
  }

  /// Takes `COMM`, `FORK` and `EXIT` records, and ignores the others.
  void apply(const Record& record) {
    if (record.type == PERF_RECORD_COMM) {
      if (const auto comm = parse_comm(record.body)) set(comm->thread, comm->name);
      return;
    }
    const auto task = parse_fixed<TaskRecord>(record.body);
    if (task && record.type == PERF_RECORD_FORK) {
      tasks_.erase(task->thread);
      const auto parent = tasks_.find(task->parent_thread);
      if (parent != tasks_.end()) set(task->thread, std::string{parent->second.name});
    } else if (task && record.type == PERF_RECORD_EXIT) {
      const auto exited = tasks_.find(task->thread);
      if (exited != tasks_.end()) exited->second.exited = true;
      if (++exits_ >= kExitsKept) forget_exited();
    }
  }

  /// Valid until the next call.
  const std::string& name(TaskId thread) {
    if (thread == kReleased && !tasks_.contains(thread)) set(thread, "[exiting]");
    if (!tasks_.contains(thread)) {
      const std::string name =
          procfs_is_ours_ ? read_line(concat("/proc/", std::to_string(raw(thread)), "/comm")) : "";
      set(thread, name.empty() ? "[unknown]" : name);
    }
    return tasks_[thread].name;
  }

 private:
  /// A thread gives its id back before its last instruction.
  static constexpr TaskId kReleased{~std::uint32_t{0}};
  static constexpr std::size_t kMaxTasks = 32768;
  /// A task still runs for a moment after its `EXIT` record, so its name is not dropped at once.
  /// Names are dropped together after this many exits.
  static constexpr std::size_t kExitsKept = 1024;

  struct Task {
    std::string name;
    bool exited = false;
  };

  void forget_exited() {
    std::erase_if(tasks_, [](const auto& entry) { return entry.second.exited; });
    exits_ = 0;
  }

  std::unordered_map<TaskId, Task> tasks_;
  std::size_t exits_ = 0;
  bool procfs_is_ours_ = procfs_is_ours();
};

}  // namespace sideband::detail
