#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/capture/hints.hpp"
#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/cpu/cpu_sample.hpp"
#include "sideband/detail/sources/cpu/cycles.hpp"
#include "sideband/detail/sources/cpu/per_cpu_switcher.hpp"
#include "sideband/detail/sources/cpu/perf_sampler.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Samples CPU time with perf events. Its rings also report the target's mappings and threads.
class PerfCpuSource final : public Source {
 public:
  static Result<std::unique_ptr<Source>> open(CaptureContext& context) {
    const Config& config = context.config;
    const auto wanted =
        config.event == SampleEvent::cycles ? cycle_clock(context.clock.period) : context.clock;
    const PerfSamplerOptions options{wanted ? *wanted : context.clock, arch::kPerfRegisterMask,
                                     config.stack_size, context.descriptors.left_for_events()};
    auto events = open_events(context, options);
    if (!events) return events.error();
    if (!wanted) {
      context.note(concat("sampling with cpu-clock, because there is no cycle counter (",
                          wanted.error().message, ")"));
    }
    context.clock = options.clock;
    describe(*events, context);
    return std::unique_ptr<Source>{new PerfCpuSource{context, options, std::move(*events)}};
  }

  void start() override { switcher_.start(*context_, events_); }

  void add_rings(std::vector<RingSet*>& rings) override { rings.push_back(&events_.rings()); }

  /// A library's file is opened when its mapping is read, which should be before it is replaced.
  [[nodiscard]] Nanos max_sleep() const override {
    return std::chrono::milliseconds{idle_ ? 800 : 500};
  }

  void before_records(Instant until) override {
    for (; !deferred_.empty() && deferred_.front().stack.time <= target().settled;
         deferred_.pop_front()) {
      const DeferredSample& sample = deferred_.front();
      add_cpu_sample(*context_, sample.stack, sample.owner, sample.labels);
    }
    if (events_.rings().overflowed()) target().stacks.space().distrust(own_memory_areas());
    idle_ = events_.rings().empty();
    if (!idle_) target().last_active = until;
  }

  bool accepts(const RingRecord& next) override { return events_.accepts(next.record, next.ring); }

  void on_record(const RingRecord& next) override {
    if (next.record.type == PERF_RECORD_SAMPLE) return on_sample(next.record);
    context_->main_batch().count_kernel_loss(next.record, "ring_full");
  }

  void on_task_event(const TaskEvent& event) override {
    if (event.type != TaskEvent::Type::renamed) events_.forget(event.thread);
    if (event.type == TaskEvent::Type::thread_started) switcher_.count_new_thread();
  }

  /// A ring that overflowed may have lost a mapping.
  void after_records(Instant /*until*/) override {
    if (!events_.rings().overflowed()) return;
    events_.rings().forget_overflow();
    AddressSpace& space = target().stacks.space();
    if (!space.distrusted()) space.distrust(own_memory_areas());
    target().stacks.rescan();
  }

  void on_stop(Instant /*asked_at*/) override { stopping_ = true; }

  void end_batch(Instant /*end*/) override {
    if (stopping_) context_->main_batch().count_lost("side_band_late", deferred_.size());
  }

  Result<void> add_cpu(Cpu cpu) override { return events_.add_cpu(cpu); }

  Change prepare_change() override {
    return switcher_.prepare(*context_, events_) ? Change::within_batch : Change::none;
  }

  void apply_change(Instant time) override { switcher_.apply(*context_, events_, time); }

 private:
  static constexpr std::size_t kMaxDeferred = 4096;

  /// An unwound sample with kernel frames, which waits until the target is settled up to its time.
  struct DeferredSample {
    RawStack stack;
    SampleOwner owner;
    ThreadLabels labels;
    std::vector<std::shared_ptr<const Module>> modules = {};  ///< Keeps the stack's alive.
  };

  PerfCpuSource(CaptureContext& context, const PerfSamplerOptions& options, ThreadEvents events)
      : context_{&context}, events_{std::move(events)}, switcher_{options} {
    const auto threads = own_threads();
    if (!threads) return;
    for (const OwnThread& thread : *threads)
      target().names.set(thread.id, read_line(concat(thread.folder, "/comm")));
  }

  static Result<ThreadEvents> open_events(CaptureContext& context,
                                          const PerfSamplerOptions& options) {
    const bool asked_for_cpus = context.config.arrangement == Arrangement::cpus;
    const bool whole_cpus = asked_for_cpus || PerCpuSwitcher::starts_on_cpus(context, options);
    auto filter = whole_cpus ? load_process_filter() : Error{};
    auto events = filter ? open_cpu_events(options, std::move(*filter)) : filter.error();
    if (events) return events;
    if (asked_for_cpus)
      context.note(concat("events are on threads: ", why_no_whole_cpus(events.error())));
    return open_cpu_events(options);
  }

  static void describe(const ThreadEvents& events, CaptureContext& context) {
    context.uses_perf_events = true;
    context.descriptors.add_events(events.event_count());
    Health& health = context.description;
    health.sampler = "perf";
    health.arrangement = events.on_whole_cpus() ? "cpus" : "threads";
    if (context.clock.cycles != 0) health.event = "cycles";
    health.kernel_sampled = events.sees_kernel();
    if (events.rings_shrunk()) context.note(why_rings_shrunk(events.ring_bytes()));
    if (events.threads_missed() != 0) {
      context.note(concat(std::to_string(events.threads_missed()),
                          " threads, and those that they start, are not sampled: raise "
                          "RLIMIT_NOFILE, or start the agent before them"));
    }
    if (!health.kernel_sampled) {
      context.note(concat("kernel time is missing",
                          context.config.bpf != BpfMode::off ? ", and so are BPF programs" : "",
                          ": only user code is sampled, because ", why_no_kernel_time()));
    } else if (!context.kernel_addresses_visible) {
      context.note(concat("kernel frames have no names: ", why_no_kernel_addresses()));
    }
  }

  [[nodiscard]] Target& target() const noexcept { return context_->target; }

  void on_sample(const Record& record) {
    const auto sample = parse_sample(record.body, arch::kRegisterCount);
    if (!sample) return context_->main_batch().count_lost("malformed", 1);
    const TaskId thread = record.origin.thread;
    const RawStack& stack = target().stacks.read(*sample, record.origin.time());
    const SampleOwner owner{Scope::self, thread, target().names.name(thread)};
    const ThreadLabels& labels = target().labels.at(thread, stack.time);
    if (stack.kernel.empty() || stack.time <= target().settled)
      return add_cpu_sample(*context_, stack, owner, labels);

    if (deferred_.size() >= kMaxDeferred)
      return context_->main_batch().count_lost("side_band_late", 1);
    DeferredSample& deferred = deferred_.emplace_back(DeferredSample{stack, owner, labels});
    for (const CodeAddress& code : stack.user) {
      if (code.module != nullptr) deferred.modules.push_back(code.module->shared_from_this());
    }
  }

  CaptureContext* context_;
  ThreadEvents events_;
  PerCpuSwitcher switcher_;
  std::deque<DeferredSample> deferred_;
  bool idle_ = false;
  bool stopping_ = false;
};

}  // namespace sideband::detail
