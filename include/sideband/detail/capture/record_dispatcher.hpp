#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// Reads all sources' rings as one stream, in time order. Records about mappings and tasks update
/// the target, so a library is known before the samples in it. Each other record of the target's
/// goes to the source that owns its ring. For the capture thread.
class RecordDispatcher {
 public:
  RecordDispatcher(Target& target, const Sources& sources) : target_{&target}, sources_{&sources} {
    collect_rings();
  }

  /// Call it after a source has changed its rings.
  void collect_rings() {
    rings_.clear();
    owners_.clear();
    for (const auto& source : *sources_) {
      source->add_rings(rings_);
      owners_.resize(rings_.size(), source.get());
    }
  }

  /// What the capture thread should wait for.
  [[nodiscard]] std::vector<int> wakeup_fds() const {
    std::vector<int> fds;
    for (const RingSet* rings : rings_) rings->add_fds(fds);
    for (const auto& source : *sources_) source->add_wakeup_fds(fds);
    return fds;
  }

  /// How long until `read_until` should be called again, even if no descriptor asks for it.
  [[nodiscard]] Nanos max_sleep() const {
    Nanos limit = std::min(target_->labels.read_interval(), target_->jit.max_sleep());
    for (const auto& source : *sources_) limit = std::min(limit, source->max_sleep());
    return limit;
  }

  /// Returns false if the target is not yet settled up to `until`, so that some samples still wait.
  bool read_until(Instant until) {
    target_->settled = until;
    for (const auto& source : *sources_)
      target_->settled = std::min(target_->settled, source->settled_until(until));
    target_->labels.catch_up();
    target_->processes.read_members();
    for (const auto& source : *sources_) source->before_records(until);
    if (!rings_.empty()) {
      rings_.front()->drain_with(std::span{rings_}.subspan(1), until,
                                 [&](const Record& record, const RingSet& rings, std::size_t ring) {
                                   dispatch(record, rings, ring);
                                 });
    }
    for (const auto& source : *sources_) source->after_records(until);
    target_->labels.forget_before(until);
    return target_->settled == until;
  }

 private:
  void dispatch(const Record& record, const RingSet& rings, std::size_t ring) {
    std::size_t index = 0;
    while (rings_[index] != &rings) ++index;
    Source& owner = *owners_[index];
    ProcessTable& processes = target_->processes;
    Process* const process = record.type == PERF_RECORD_SAMPLE
                                 ? processes.find_or_adopt(record.origin.process)
                                 : processes.find(record.origin.process);
    const RingRecord next{record, rings, ring, process};
    if (!owner.accepts(next)) return;
    if (record.type == PERF_RECORD_LOST) return owner.on_record(next);
    if (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT)
      return on_task(record, process);
    // The end of a wait passes, since it may have begun in time.
    const bool wakes =
        record.type == PERF_RECORD_SWITCH && (record.flags & PERF_RECORD_MISC_SWITCH_OUT) == 0;
    const Instant time = record.origin.time();
    if (process != nullptr && target_->options.skips_agents && record.type == PERF_RECORD_COMM &&
        (record.flags & PERF_RECORD_MISC_COMM_EXEC) != 0)
      process->executed_at = Instant::max();
    if (process == nullptr || !(wakes || process->is_profiled_at(time))) return;
    if (record.type == PERF_RECORD_MMAP2) {
      if (const auto area = parse_mmap(record.body)) ProcessMappings::map(*process, *area, time);
    } else if (record.type == PERF_RECORD_COMM) {
      on_rename(record, *process);
    } else {
      owner.on_record(next);
    }
  }

  void on_rename(const Record& record, Process& process) {
    const auto comm = parse_comm(record.body);
    if (!comm) return;
    const bool executes = (record.flags & PERF_RECORD_MISC_COMM_EXEC) != 0;
    const bool leaves = executes && !target_->options.follows_programs;
    if (leaves || (target_->options.skips_agents && !executes && is_agent_thread_name(comm->name)))
      process.executed_at = record.origin.time();
    if (executes && !leaves)
      target_->processes.mappings().start_anew(process, record.origin.time());
    announce(record, leaves ? TaskEvent::Type::exited : TaskEvent::Type::renamed, comm->thread);
  }

  /// `process` is the one that was running: for a new task, its parent.
  void on_task(const Record& record, Process* process) {
    const auto task = parse_fixed<TaskRecord>(record.body);
    if (!task) return;
    const bool exits = record.type == PERF_RECORD_EXIT;
    const bool forks = !exits && task->process != task->parent_process;
    const Instant time = record.origin.time();
    if (forks) target_->processes.on_fork(process, task->process, time);
    if (process == nullptr || !(exits || process->is_profiled_at(time))) return;
    const auto started = forks ? TaskEvent::Type::process_forked : TaskEvent::Type::thread_started;
    announce(record, exits ? TaskEvent::Type::exited : started, task->thread);
  }

  void announce(const Record& record, TaskEvent::Type type, TaskId thread) {
    target_->names.apply(record);
    for (const auto& source : *sources_)
      source->on_task_event({type, thread, record.origin.time()});
  }

  Target* target_;
  const Sources* sources_;
  std::vector<RingSet*> rings_;
  std::vector<Source*> owners_;  ///< One for each of `rings_`.
};

}  // namespace sideband::detail
