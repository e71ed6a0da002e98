#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/hints.hpp"
#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/off_cpu/off_cpu_aggregator.hpp"
#include "sideband/detail/sources/off_cpu/request_tracker.hpp"
#include "sideband/detail/sources/off_cpu/sleeping_stack.hpp"
#include "sideband/detail/sources/off_cpu/switch_filter.hpp"
#include "sideband/detail/sources/off_cpu/switch_sampler.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Records where threads wait, from their context switches.
class OffCpuSource final : public Source {
 public:
  static Result<std::unique_ptr<Source>> open(CaptureContext& context) {
    const bool with_stacks = context.may_sample_kernel;
    auto filter = with_stacks ? load_switch_filter() : Error{};
    const Error filter_error = filter.error();
    auto sampler = context.config.sampler != SamplerMode::timer
                       ? SwitchSampler::open(
                             {.register_mask = arch::kPerfRegisterMask,
                              .stack_bytes = context.config.stack_size,
                              .max_events = context.descriptors.left_for_events(),
                              .place_registers = kPlaceRegisterMask,
                              .with_stacks = with_stacks,
                              .filter = filter ? std::move(*filter) : Descriptor{},
                              .reports_tasks = !context.target.processes.mappings().are_recorded},
                             context.target)
                       : Error{"it needs perf events"};
    if (!sampler) {
      context.note(concat("off-CPU time is not recorded: ",
                          explain_open_failure(sampler.error(), paranoid_level()).message));
      return std::unique_ptr<Source>{};
    }
    if (!with_stacks) {
      context.note(concat("short waits have lengths and labels but no stacks, because ",
                          why_no_kernel_time()));
    } else if (!filter) {
      context.note(concat("rare waits of threads that switch often may have no stack: ",
                          why_no_switch_filter(filter_error)));
    }
    if (const std::size_t missed = sampler->switches.threads_missed(); missed != 0) {
      context.note(concat("the waits of ", std::to_string(missed),
                          " threads are missing: raise RLIMIT_NOFILE"));
    }
    context.has_cpu_rings = true;
    context.descriptors.add_events(sampler->switches.event_count() +
                                   (with_stacks ? sampler->stacks->event_count() : 0));
    std::unique_ptr<OffCpuSource> source{new OffCpuSource{context, std::move(*sampler)}};
    if (!filter) source->waits_.expect_unsampled_waits();
    return std::unique_ptr<Source>{std::move(source)};
  }

  /// A stack and its switch may have the same time, and the stack must be read first.
  void add_rings(std::vector<RingSet*>& rings) override {
    if (sampler_.stacks) rings.push_back(&sampler_.stacks->rings());
    rings.push_back(&sampler_.switches.rings());
  }

  [[nodiscard]] Nanos max_sleep() const override { return waits_.max_sleep(); }

  bool accepts(const RingRecord& next) override {
    return (is_switch(next) ? sampler_.switches : *sampler_.stacks).accepts(next.record, next.ring);
  }

  void on_record(const RingRecord& next) override {
    const Record& record = next.record;
    if (record.type == PERF_RECORD_SAMPLE) {
      is_switch(next) ? waits_.note_place(record.origin.thread, record.body)
                      : on_stack(record, *next.process);
    } else if (record.type == PERF_RECORD_SWITCH) {
      waits_.on_switch(record, target_->child_id(record.origin.process));
      last_switch_ = record.origin.time();
    } else if (is_switch(next)) {
      batch_->count_kernel_loss(record, "switch_ring_full");
    }
  }

  /// A new thread may have the number of one whose end was missed.
  void on_task_event(const TaskEvent& event) override {
    if (event.type == TaskEvent::Type::renamed) return waits_.on_rename(event.thread);
    if (sampler_.stacks) sampler_.stacks->forget(event.thread);
    sampler_.switches.forget(event.thread);
    waits_.on_exit(event.thread, event.time);
    if (event.type == TaskEvent::Type::exited) requests_.on_exit(event.thread);
  }

  void after_records(Instant until) override {
    requests_.read_until(until);
    if (RingSet& rings = sampler_.switches.rings(); rings.overflowed()) {
      waits_.recheck_open_waits(last_switch_);
      rings.forget_overflow();
    }
    waits_.read_long_waits(until, [&](TaskId thread, TaskId child, auto frame_pointer) {
      Process* const process =
          target_->processes.find(child != TaskId{} ? child : target_->options.root);
      return process != nullptr ? read_sleeping_stack(*target_, *process, thread, frame_pointer)
                                : nullptr;
    });
  }

  void checkpoint(Instant time) override { waits_.checkpoint(time); }
  void on_stop(Instant asked_at) override { waits_.ignore_from(asked_at); }
  void end_batch(Instant end) override { waits_.end_batch(end); }

  /// Threads may have woken on that CPU without a record.
  Result<void> add_cpu(Cpu cpu) override {
    if (!has_cpu(usable_cpus(target_->options.root), cpu)) return {};
    const std::vector<TaskId> processes = target_->processes.confirmed();
    const Result<void> stacks =
        sampler_.stacks ? sampler_.stacks->add_cpu(cpu, processes) : Result<void>{};
    const Result<void> switches = sampler_.switches.add_cpu(cpu, processes);
    waits_.recheck_open_waits(last_switch_);
    return stacks ? switches : stacks;
  }

 private:
  OffCpuSource(CaptureContext& context, SwitchSampler sampler)
      : target_{&context.target},
        batch_{&context.add_batch(BatchKind::off_cpu)},
        sampler_{std::move(sampler)},
        waits_{*batch_, target_->labels, target_->names, sampler_.stacks.has_value()},
        requests_{context} {}

  bool is_switch(const RingRecord& next) noexcept {
    return &next.rings == &sampler_.switches.rings();
  }

  void on_stack(const Record& record, Process& process) {
    if (!waits_.follows(record.origin.thread)) return;
    const auto sample = parse_sample(record.body, arch::kRegisterCount);
    if (!sample) return;
    const RawStack& stack = target_->read_stack(process, *sample, record.origin.time());
    waits_.note_stack(record.origin.thread, target_->stacks.frames(stack, target_->settled),
                      stack.cut);
  }

  Target* target_;
  BatchBuilder* batch_;
  SwitchSampler sampler_;
  OffCpuAggregator waits_;
  RequestTracker requests_;
  Instant last_switch_;
};

inline SourceFactory off_cpu_source(const Config& /*config*/) {
  return {2, &OffCpuSource::open, [](const LiveSettings& settings) { return settings.off_cpu; }};
}

}  // namespace sideband::detail
