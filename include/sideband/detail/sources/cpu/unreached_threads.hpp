#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "sideband/detail/capture/target.hpp"
#include "sideband/detail/sources/cpu/thread_timers.hpp"

namespace sideband::detail {

/// Finds the threads that timers cannot reach: those that block the signal by a raw system call,
/// and those of a process that has had to give up its timers. For the capture thread.
class UnreachedThreads {
 public:
  struct Found {
    TaskId process;
    TaskId thread;
    bool blocks_signal;
  };

  explicit UnreachedThreads(Target& target) : target_{&target} { suspect(target.options.root); }

  /// Has the process's signal masks looked at.
  void suspect(TaskId process) { looks_.try_emplace(process); }

  /// A thread that is sampled does not block the signal, except in the handler.
  void note_sample(TaskId process, TaskId thread, Instant time) {
    const auto known = looks_.find(process);
    if (known != looks_.end() && time > known->second.began) known->second.blocking.erase(thread);
  }

  void add(Found thread) { found_.push_back(thread); }

  [[nodiscard]] Nanos max_sleep() const noexcept {
    return looks_.empty() && found_.empty() ? Nanos::max() : kLookInterval;
  }

  /// Those that were found since the last call. It may name one again.
  std::vector<Found> take() {
    read_flags();
    for (auto next = looks_.begin(); next != looks_.end();)
      next = now() < next->second.due || look(next->first, next->second) ? std::next(next)
                                                                         : looks_.erase(next);
    return std::exchange(found_, {});
  }

 private:
  static constexpr Nanos kLookInterval = std::chrono::milliseconds{20};

  struct Look {
    Instant due = {};
    Instant began = {};
    int count = 0;
    std::set<TaskId> blocking = {};  ///< At each look so far.
  };

  void read_flags() {
    const std::uint32_t changes = target_->options.tree->header().flag_changes.load();
    if (std::exchange(flag_changes_, changes) == changes) return;
    for (auto& [id, process] : target_->processes.all()) {
      if (process.member == nullptr) continue;
      const std::uint32_t flags = process.member->flags.load();
      if ((flags & Member::kBlocksSignal) != 0) suspect(id);
      if ((flags & ~process.cpu.flags & Member::kSandboxed) == 0) continue;
      process.cpu.flags |= Member::kSandboxed;
      for (const ListedThread& thread : threads_of(process))
        found_.push_back({id, thread.id, false});
    }
  }

  std::vector<ListedThread> threads_of(Process& process) {
    if (!process.confirmed) target_->processes.mappings().read_areas(process);
    auto threads = process.confirmed ? ProcessView{process.id}.threads() : Error{};
    return threads ? std::move(*threads) : std::vector<ListedThread>{};
  }

  /// glibc and the handler block the signal for moments, so a thread counts only if it does at
  /// three looks, and has no sample in between. Returns whether another is needed.
  bool look(TaskId id, Look& state) {
    Process* const process = target_->processes.find(id);
    if (process == nullptr) return false;
    const bool first = ++state.count == 1;
    const bool last = state.count == 3;
    if (first) state.began = now();
    if (process->member != nullptr) process->member->flags.fetch_and(~Member::kBlocksSignal);
    for (const ListedThread& thread : threads_of(*process)) {
      if (!first && state.blocking.erase(thread.id) == 0) continue;
      const std::string status = read_file(concat(thread.folder, "/status"));
      const std::string name = find_field(status, "Name");
      const auto mask = parse_unsigned(find_field(status, "SigBlk"), 16);
      if (!mask_has(mask.value_or(0), ThreadTimers::signal()) || is_kernel_thread_name(name) ||
          is_agent_thread_name(name))
        continue;
      if (!last) {
        state.blocking.insert(thread.id);
      } else {
        found_.push_back({id, thread.id, true});
      }
    }
    state.due = now() + kLookInterval;
    return !state.blocking.empty();
  }

  Target* target_;
  std::map<TaskId, Look> looks_;
  std::vector<Found> found_;
  std::uint32_t flag_changes_ = 0;
};

}  // namespace sideband::detail
