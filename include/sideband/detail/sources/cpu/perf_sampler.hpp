#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/cpu/cpu_events.hpp"
#include "sideband/detail/sources/cpu/cpu_sample.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Turns the records of perf events into samples of CPU time. For the capture thread.
class PerfSampler {
 public:
  PerfSampler(CaptureContext& context, ThreadEvents events)
      : context_{&context}, events_{std::move(events)} {}

  [[nodiscard]] ThreadEvents& events() noexcept { return events_; }

  /// A library's file is opened when its mapping is read, which should be before it is replaced.
  [[nodiscard]] Nanos max_sleep() const noexcept {
    return std::chrono::milliseconds{idle_ ? 800 : 500};
  }

  void before_records() {
    for (; !deferred_.empty() && deferred_.front().stack.time <= target().settled;
         deferred_.pop_front()) {
      const DeferredSample& sample = deferred_.front();
      add_cpu_sample(*context_, sample.stack, sample.owner, sample.labels);
    }
    if (events_.rings().overflowed()) doubt_mappings();
    idle_ = events_.rings().empty();
  }

  void add(const Record& record, Process& process) {
    const auto sample = parse_sample(record.body, arch::kRegisterCount);
    if (!sample) return context_->main_batch().count_lost("malformed", 1);
    const RawStack& stack = target().read_stack(process, *sample, record.origin.time());
    RecordOrigin origin = record.origin;
    // A process's last thread takes it apart, and that is usually the one that was asleep.
    if (stack.user.empty() && target().names.name(origin.thread) == kStandbyThreadName)
      origin.thread = origin.process;
    const SampleOwner owner = target().owner(origin);
    const ThreadLabels& labels = target().labels.at(owner.thread(), stack.time);
    book_sample(process, owner, context_->clock.period);
    if (stack.kernel.empty() || stack.time <= target().settled)
      return add_cpu_sample(*context_, stack, owner, labels);

    if (deferred_.size() >= kMaxDeferred)
      return context_->main_batch().count_lost("side_band_late", 1);
    DeferredSample& deferred = deferred_.emplace_back(DeferredSample{stack, owner, labels});
    for (const CodeAddress& code : stack.user) {
      if (code.module != nullptr) deferred.modules.push_back(code.module->shared_from_this());
    }
  }

  void after_records() {
    if (events_.rings().overflowed()) doubt_mappings();
    events_.rings().forget_overflow();
    ProcessTable& processes = target().processes;
    for (const TaskId id : processes.mappings().take_doubted()) {
      if (Process* const process = processes.find(id)) processes.mappings().rescan(*process);
    }
  }

  /// Call it when records may be missing, among them those of mappings.
  void doubt_mappings() {
    ProcessTable& processes = target().processes;
    processes.mappings().note_lost_records();
    processes.mappings().distrust(processes.root());
  }

  /// Call it for the last batch.
  void give_up_deferred() { context_->main_batch().count_lost("side_band_late", deferred_.size()); }

 private:
  static constexpr std::size_t kMaxDeferred = 4096;

  /// An unwound sample with kernel frames, which waits until the target is settled up to its time.
  struct DeferredSample {
    RawStack stack;
    SampleOwner owner;
    ThreadLabels labels;
    std::vector<std::shared_ptr<const Module>> modules = {};  ///< Keeps the stack's alive.
  };

  [[nodiscard]] Target& target() const noexcept { return context_->target; }

  CaptureContext* context_;
  ThreadEvents events_;
  std::deque<DeferredSample> deferred_;
  bool idle_ = false;
};

}  // namespace sideband::detail
