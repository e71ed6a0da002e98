#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "sideband/detail/capture/source.hpp"

namespace sideband::detail {

/// Reads all sources' rings as one stream, in time order. Records about mappings and tasks update
/// the target, so a library is known before the samples in it. Each other record goes to the source
/// that owns its ring. For the capture thread.
class RecordDispatcher {
 public:
  RecordDispatcher(Target& target, const Sources& sources) : target_{&target}, sources_{&sources} {
    for (const auto& source : sources) {
      source->add_rings(rings_);
      owners_.resize(rings_.size(), source.get());
    }
  }

  /// What the capture thread should wait for. Ask again after a source has changed its rings.
  [[nodiscard]] std::vector<int> wakeup_fds() const {
    std::vector<int> fds;
    for (const RingSet* rings : rings_) rings->add_fds(fds);
    for (const auto& source : *sources_) source->add_wakeup_fds(fds);
    return fds;
  }

  /// How long until `read_until` should be called again, even if no descriptor asks for it.
  [[nodiscard]] Nanos max_sleep() const {
    Nanos limit = target_->labels.read_interval();
    for (const auto& source : *sources_) limit = std::min(limit, source->max_sleep());
    return limit;
  }

  /// Returns false if the target is not yet settled up to `until`, so that some samples still wait.
  bool read_until(Instant until) {
    target_->settled = until;
    for (const auto& source : *sources_)
      target_->settled = std::min(target_->settled, source->settled_until(until));
    target_->labels.catch_up();
    for (const auto& source : *sources_) source->before_records(until);
    if (!rings_.empty()) {
      rings_.front()->drain_with(std::span{rings_}.subspan(1), until,
                                 [&](const Record& record, const RingSet& rings, std::size_t ring) {
                                   dispatch({record, rings, ring});
                                 });
    }
    for (const auto& source : *sources_) source->after_records(until);
    target_->labels.forget_before(until);
    return target_->settled == until;
  }

 private:
  void dispatch(const RingRecord& next) {
    std::size_t index = 0;
    while (rings_[index] != &next.rings) ++index;
    Source& owner = *owners_[index];
    if (!owner.accepts(next)) return;
    const Record& record = next.record;
    switch (record.type) {
      case PERF_RECORD_MMAP2:
        if (const auto area = parse_mmap(record.body))
          target_->stacks.space().map(*area, record.origin.time());
        return;
      case PERF_RECORD_COMM:
        if (const auto comm = parse_comm(record.body))
          announce(record, TaskEvent::Type::renamed, comm->thread);
        return;
      case PERF_RECORD_FORK:
      case PERF_RECORD_EXIT:
        if (const auto task = parse_fixed<TaskRecord>(record.body))
          announce(record, type_of(record, *task), task->thread);
        return;
      default: owner.on_record(next);
    }
  }

  static TaskEvent::Type type_of(const Record& record, const TaskRecord& task) noexcept {
    if (record.type == PERF_RECORD_EXIT) return TaskEvent::Type::exited;
    return task.process == task.parent_process ? TaskEvent::Type::thread_started
                                               : TaskEvent::Type::process_forked;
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
