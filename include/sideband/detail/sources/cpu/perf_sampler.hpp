#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/sources/cpu/cpu_events.hpp"
#include "sideband/detail/sources/cpu/cpu_sample.hpp"
#include "sideband/detail/sources/cpu/deep_threads.hpp"
#include "sideband/detail/sources/cpu/stack_pages.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Turns the records of perf events into samples of CPU time. For the capture thread.
class PerfSampler {
 public:
  PerfSampler(CaptureContext& context, ThreadEvents events)
      : context_{&context}, events_{std::move(events)}, period_{context.clock.period} {}

  [[nodiscard]] ThreadEvents& events() noexcept { return events_; }
  [[nodiscard]] Nanos period() const noexcept { return period_; }

  /// The old events have been read up to `time`, and the new ones have run since before it.
  void replace_events(ThreadEvents events, Nanos period, Instant time) {
    events_ = std::move(events);
    period_ = period;
    since_ = time;
  }

  bool accepts(const Record& record, std::size_t ring) {
    return record.origin.time() > since_ && events_.accepts(record, ring);
  }

  /// A library's file is opened when its mapping is read, which should be before it is replaced.
  [[nodiscard]] Nanos max_sleep() const noexcept {
    return std::min<Nanos>(first_sleeps(context_->start),
                           std::chrono::milliseconds{idle_ ? 800 : 500});
  }

  void before_records() {
    for (; !deferred_.empty() && deferred_.front().stack.time <= target().settled;
         deferred_.pop_front()) {
      const DeferredSample& sample = deferred_.front();
      add_cpu_sample(*context_, sample.stack, sample.owner, sample.labels, sample.period);
    }
    if (events_.rings().overflowed()) doubt_mappings();
    idle_ = events_.rings().empty();
  }

  /// Null until `copy_deep_stacks`.
  [[nodiscard]] StackPages* pages() noexcept { return pages_ ? &*pages_ : nullptr; }
  void copy_deep_stacks(std::optional<StackPages> pages) { pages_ = std::move(pages); }

  /// Whether a stack has been cut because a sample copies too little of it.
  [[nodiscard]] bool has_deep_stacks() const noexcept { return has_deep_stacks_; }

  /// `ring` has the record. `deep` is null unless timers sample the deep stacks.
  void add(const Record& record, std::size_t ring, Process& process, DeepThreads* deep) {
    auto sample = parse_sample(record.body, arch::kRegisterCount);
    if (!sample) return context_->main_batch().count_lost("malformed", 1);
    const bool may_be_deep = pages_ && !sample->registers.empty();
    if (may_be_deep) {
      const Bytes whole = pages_->take(events_.rings().members()[ring].cpu, record.origin,
                                       Registers::from_sample(sample->registers).sp(), period_ / 2);
      sample->stack_filled_copy |= whole.size() > sample->stack.size();
      if (whole.size() > sample->stack.size()) sample->stack = whole;
    }
    const RawStack& stack = target().read_stack(process, *sample, record.origin.time());
    const bool is_short = stack.cut == Cut::stack_size ||
                          (stack.cut == Cut::stack_unreadable && stack.user.size() > 1);
    has_deep_stacks_ |=
        is_short && !is_agent_thread_name(target().names.name(record.origin.thread));
    if (may_be_deep) {
      const std::uint64_t root_sp = stack.cut ? 0 : stack.root_sp;
      pages_->learn(record.origin.thread, root_sp,
                    is_short || root_sp > Registers::from_sample(sample->registers).sp() +
                                              context_->config.stack_size);
    }
    if (deep != nullptr && stack.cut == Cut::stack_size &&
        deep->leaves_to_timer(record.origin.thread, stack.time))
      return;
    RecordOrigin origin = record.origin;
    // A process's last thread takes it apart, and that is usually the one that was asleep.
    if (stack.user.empty() && target().names.name(origin.thread) == kStandbyThreadName)
      origin.thread = origin.process;
    const SampleOwner owner = target().owner(origin);
    const ThreadLabels& labels = target().labels.at(owner.thread(), stack.time);
    book_sample(process, owner, period_);
    if (stack.kernel.empty() || stack.time <= target().settled)
      return add_cpu_sample(*context_, stack, owner, labels, period_);

    if (deferred_.size() >= kMaxDeferred)
      return context_->main_batch().count_lost("side_band_late", 1);
    DeferredSample& deferred =
        deferred_.emplace_back(DeferredSample{stack, owner, labels, period_});
    for (const CodeAddress& code : stack.user) {
      if (code.module != nullptr) deferred.modules.push_back(code.module->shared_from_this());
    }
  }

  void after_records(Instant until) {
    if (pages_) pages_->drop_before(until - period_);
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
    Nanos period;
    std::vector<std::shared_ptr<const Module>> modules = {};  ///< Keeps the stack's alive.
  };

  [[nodiscard]] Target& target() const noexcept { return context_->target; }

  CaptureContext* context_;
  ThreadEvents events_;
  Nanos period_;
  Instant since_ = Instant::min();
  std::deque<DeferredSample> deferred_;
  std::optional<StackPages> pages_;
  bool has_deep_stacks_ = false;
  bool idle_ = false;
};

}  // namespace sideband::detail
