#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sideband/detail/os/random.hpp"
#include "sideband/detail/os/seccomp.hpp"
#include "sideband/detail/sources/cpu/cpu_accounts.hpp"
#include "sideband/detail/sources/cpu/deep_threads.hpp"
#include "sideband/detail/sources/cpu/sampler_choice.hpp"
#include "sideband/detail/sources/cpu/thread_split.hpp"
#include "sideband/detail/sources/cpu/unreached_threads.hpp"

namespace sideband::detail {

/// Samples the target's CPU time. One sampler is chosen at the start. The other may be added for
/// the threads that the first would miss, and each thread counts for only one of them.
class CpuSource final : public Source {
 public:
  static Result<std::unique_ptr<Source>> open(CaptureContext& context) {
    context.clock = {context.settings.period()};
    context.description.event = "cpu-clock";
    context.description.rate_asked = context.settings.hz;
    Samplers samplers;
    if (const auto opened = open_samplers(context, samplers); !opened) return opened.error();
    context.main_batch().batch().period = context.clock.period.count();
    context.start = now();
    return std::unique_ptr<Source>{new CpuSource{context, std::move(samplers)}};
  }

  void add_rings(std::vector<RingSet*>& rings) override {
    if (perf_) rings.push_back(&perf_->events().rings());
  }

  void add_wakeup_fds(std::vector<int>& fds) override {
    if (perf_ && perf_->pages() != nullptr) perf_->pages()->rings().add_fds(fds);
  }

  [[nodiscard]] Nanos max_sleep() const override {
    if (needs_deep_stacks()) return {};
    return std::min({perf_ ? perf_->max_sleep() : Nanos::max(),
                     timers_ ? timers_->max_sleep() : Nanos::max(),
                     unreached_ ? unreached_->max_sleep() : Nanos::max(),
                     load_ && load_->misses_short_tasks() ? Nanos{} : Nanos::max()});
  }

  Result<void> maintain() override { return timers_ ? timers_->maintain() : Result<void>{}; }

  void before_records(Instant /*until*/) override {
    if (perf_) perf_->before_records();
  }

  bool accepts(const RingRecord& next) override {
    if (!perf_->accepts(next.record, next.ring)) return false;
    const auto task = next.record.type == PERF_RECORD_FORK && next.process != nullptr
                          ? parse_fixed<TaskRecord>(next.record.body)
                          : std::nullopt;
    if (task && split_)
      split_->on_start(task->thread, task->parent_thread, next.record.origin.time());
    return true;
  }

  void on_record(const RingRecord& next) override {
    const Record& record = next.record;
    if (record.type != PERF_RECORD_SAMPLE)
      return context_->main_batch().count_kernel_loss(record, "ring_full");
    const TaskId thread = record.origin.thread;
    if (!split_ || split_->counts_perf_sample(thread, record.origin.time(), perf_->period()))
      perf_->add(record, next.ring, *next.process, deep_ ? &*deep_ : nullptr);
  }

  void on_task_event(const TaskEvent& event) override {
    if (perf_ && event.type != TaskEvent::Type::renamed) perf_->events().forget(event.thread);
    if (load_) load_->count(event);
    if (event.type != TaskEvent::Type::exited) return;
    has_short_tasks_ = true;
    if (split_) split_->on_exit(event.thread);
    if (deep_) deep_->on_exit(event.thread);
    if (perf_ && perf_->pages() != nullptr) perf_->pages()->forget(event.thread);
  }

  void after_records(Instant until) override {
    if (perf_) perf_->after_records(until);
    if (timers_) {
      timers_->drain(until, [&](const PoolRecord& record, const Process& process) {
        if (counts(record, process)) return TimerSampler::Use::always;
        const bool if_deep =
            deep_ && record.kind == PoolRecord::Kind::sample &&
            deep_->counts_timer_sample(record.thread, Instant{Nanos{record.nanos}}, until);
        return if_deep ? TimerSampler::Use::if_deep : TimerSampler::Use::never;
      });
    }
    if (split_) split_->forget_ended();
    if (deep_)
      context_->main_batch().count_lost("timer_stopped", deep_->end_round(context_->clock.period));
    if (accounts_.is_due(until)) update_accounts(until);
  }

  void checkpoint(Instant time) override {
    if (context_->main_batch().needs_checkpoint()) update_accounts(time);
  }

  void on_stop(Instant /*asked_at*/) override {
    stopping_ = true;
    stop_watching_load();
  }

  void end_batch(Instant end) override {
    update_accounts(end);
    if (stopping_ && perf_) perf_->give_up_deferred();
  }

  Result<void> add_cpu(Cpu cpu) override {
    if (!perf_ || !has_cpu(usable_cpus(target().options.root), cpu)) return {};
    auto added = perf_->events().add_cpu(cpu, target().processes.confirmed());
    if (added && perf_->pages() != nullptr) added = perf_->pages()->add_cpu(cpu);
    // What was mapped on that CPU went unreported.
    target().processes.mappings().note_lost_records();
    target().processes.mappings().rescan(target().processes.root());
    return added;
  }

  Change prepare_change() override {
    if (context_->settings.hz != context_->description.rate_asked && prepare_rate())
      return Change::between_batches;
    if (unreached_) return cover_unreached_threads() ? Change::within_batch : Change::none;
    if (needs_deep_stacks()) {
      if (may_open_events()) static_cast<void>(target().processes.filter());
      return Change::within_batch;
    }
    if (!load_ || !perf_) return Change::none;
    const std::size_t cpus = perf_->events().rings().members().size();
    if (!load_->misses_short_tasks() && (whole_cpus_failed_ || !load_->is_heavy(cpus)))
      return Change::none;
    // The filter must know of the forks in the coming round.
    if (may_open_events()) static_cast<void>(target().processes.filter());
    return Change::within_batch;
  }

  void apply_change(Instant time) override {
    if (const auto clock = std::exchange(context_->next_clock, {})) return apply_rate(*clock, time);
    if (needs_deep_stacks()) return copy_deep_stacks();
    if (!load_ || !perf_) return;
    const bool misses_short_tasks = load_->misses_short_tasks();
    const Result<void> moved = may_open_events() ? move_to_whole_cpus(*context_, perf_->events())
                                                 : Error{"a seccomp filter has been added"};
    context_->control.log().write(
        LogLevel::info, moved ? "sampling whole CPUs from now on, which suits this service better"
                              : concat("events stay on threads: ", moved.error().message));
    whole_cpus_failed_ = !moved;
    if (moved || misses_short_tasks) stop_watching_load();
    if (!moved && misses_short_tasks) add_timers_for_new_threads(moved.error());
  }

 private:
  CpuSource(CaptureContext& context, Samplers samplers)
      : context_{&context},
        perf_{std::move(samplers.perf)},
        timers_{std::move(samplers.timers)},
        accounts_{context} {
    if (timers_) {
      unreached_.emplace(target());
      split_.emplace(ThreadSplit::First::timers);
    }
    if (perf_ && !perf_->events().on_whole_cpus() &&
        context.config.arrangement == Arrangement::automatic)
      load_.emplace(target());
    if (TreeMemory* const tree = target().options.tree) {
      tree->header().ring_at_new_task.store(load_ ? 1 : 0);
      futex_wake(tree->header().seat);  // Standby threads start or stop their processes' timers.
    }
  }

  [[nodiscard]] Target& target() const noexcept { return context_->target; }

  /// A filter that the application has added for all threads may kill for those calls.
  [[nodiscard]] bool may_open_events() const { return seccomp_.is_unchanged(); }

  /// Events cannot pass a new period on to the tasks that have inherited them. So new ones start
  /// before the old ones end. Those that only fill in for timers keep their rate and their weight.
  bool prepare_rate() {
    const SampleClock old = context_->clock;
    const Nanos period = context_->settings.period();
    const SampleClock clock{period, old.cycles * static_cast<std::uint64_t>(period.count()) /
                                        static_cast<std::uint64_t>(old.period.count())};
    Result<void> outcome;
    if (!may_open_events()) {
      outcome = Error{"a seccomp filter has been added"};
    } else if (perf_ && !unreached_) {
      auto events = reopen_events(*context_, clock, *perf_);
      outcome = events ? Result<void>{} : events.error();
      if (events) next_events_ = std::move(*events);
    }
    if (outcome) {
      context_->next_clock = clock;
      return true;
    }
    context_->note(concat("the rate stays as it was: ", outcome.error().message));
    context_->settings.hz = context_->description.rate_asked;
    return false;
  }

  void apply_rate(const SampleClock& clock, Instant time) {
    context_->clock = clock;
    context_->description.rate_asked = context_->settings.hz;
    context_->main_batch().batch().period = clock.period.count();
    if (timers_) timers_->follow_clock();
    if (!perf_ || !next_events_) return;
    context_->descriptors.remove_events(perf_->events().event_count());
    context_->descriptors.add_events(next_events_->event_count());
    perf_->replace_events(std::move(*next_events_), clock.period, time);
    next_events_.reset();
  }

  void stop_watching_load() {
    load_.reset();
    if (TreeMemory* const tree = target().options.tree) tree->header().ring_at_new_task.store(0);
  }

  [[nodiscard]] bool may_add_timers() const {
    return may_use_timers(*context_) && target().options.starts_timers && may_open_events() &&
           TimerSignal::is_unnoticeable();
  }

  [[nodiscard]] bool needs_deep_stacks() const noexcept {
    return perf_ && !unreached_ && !has_tried_deep_stacks_ && perf_->has_deep_stacks();
  }

  Result<void> copy_deep_stacks_by_bpf(PerfSampler& perf) {
    if (context_->config.arrangement == Arrangement::threads)
      return Error{"SIDEBAND_ARRANGEMENT is threads"};
    if (!may_open_events()) return Error{"a seccomp filter has been added"};
    auto pages = StackPages::open(context_->config.stack_size, usable_cpus(target().options.root));
    Result<void> moved =
        pages ? move_to_whole_cpus(*context_, perf.events(), &*pages) : pages.error();
    if (!moved) return Error{why_no_whole_cpus(moved.error())};
    perf.copy_deep_stacks(std::move(*pages));
    stop_watching_load();
    raise_thread_priority();
    return {};
  }

  void copy_deep_stacks() {
    has_tried_deep_stacks_ = true;
    const Result<void> by_bpf = perf_ ? copy_deep_stacks_by_bpf(*perf_) : Result<void>{};
    if (by_bpf) return;
    if (!may_add_timers() || context_->config.sampler == SamplerMode::perf)
      return context_->note(concat("deep stacks are cut: ", by_bpf.error().message));
    deep_.emplace();
    static_cast<void>(timers_.emplace(*context_, TimerMode::all).start());
    futex_wake(target().options.tree->header().seat);
    context_->note(concat("deep stacks are sampled by timers, so without kernel frames: ",
                          by_bpf.error().message));
  }

  void add_timers_for_new_threads(const Error& cause) {
    if (!may_add_timers()) return;
    split_.emplace(ThreadSplit::First::perf);
    if (!timers_) static_cast<void>(timers_.emplace(*context_, TimerMode::new_threads).start());
    context_->note(concat("new threads and children begin with timers, so without kernel frames: ",
                          why_no_whole_cpus(cause)));
  }

  /// A thread that has blocked the signal gets one for all that time when it stops doing so.
  bool counts(const PoolRecord& record, const Process& process) {
    if (record.kind == PoolRecord::Kind::deferred_sample) {
      if (unreached_ && process.id == own_process())
        unreached_->add({process.id, record.thread, true});
      if (unreached_) unreached_->suspect(process.id);
      return false;
    }
    if (unreached_)
      unreached_->note_sample(process.id, record.thread, Instant{Nanos{record.nanos}});
    return split_ && split_->counts_timer_sample(record.thread, Instant{Nanos{record.nanos}}) &&
           unsampled_.erase(record.thread) == 0;
  }

  /// Returns whether it has opened rings.
  bool cover_unreached_threads() {
    constexpr std::size_t kMaxUnsampled = 65536;
    const bool had_rings = perf_.has_value();
    for (const auto& [id, thread, blocks_signal] : unreached_->take()) {
      if (!split_ || split_->has(thread) || split_->is_full()) continue;
      if (Process* const process = target().processes.find(id); process != nullptr && blocks_signal)
        process->cpu.flags |= Member::kBlocksSignal;
      if (attach_events(thread, *split_)) {
        split_->on_attach(thread);
      } else if (blocks_signal && unsampled_.size() < kMaxUnsampled &&
                 unsampled_.insert(thread).second) {
        add_count(context_->main_batch().health().gaps, "threads_blocking_signal", 1);
      }
    }
    return perf_.has_value() != had_rings;
  }

  bool attach_events(TaskId thread, ThreadSplit& split) {
    if (context_->config.sampler == SamplerMode::timer || !may_open_events()) return false;
    if (!perf_) {
      auto events = open_cpu_events(cpu_event_options(*context_));
      if (!events) return false;
      perf_.emplace(*context_, std::move(*events));
    }
    ThreadEvents& events = perf_->events();
    if (events.event_count() >= 2 * events_in_use_ || !events.has_room()) {
      events.detach_all_but(split.attached_in_use());
      events_in_use_ = events.event_count();
    }
    return events.attach_thread(thread).has_value();
  }

  void update_accounts(Instant until) {
    const CpuAccounts::Findings findings = accounts_.update(until, split_.has_value());
    for (const auto& [process, cpu] : findings.exits) add_exit_time(process, cpu, until);
    Health& health = context_->main_batch().health();
    for (const CpuAccounts::Gap& gap : findings.gaps) {
      add_unsampled(health.unsampled,
                    {std::string{reason_for(gap)}, gap.name, raw(gap.process), gap.cpu});
      const Process* const process = target().processes.find(gap.process);
      if (process == nullptr || !unreached_ || !timers_) continue;
      timers_->find_threads(*process);
      unreached_->suspect(gap.process);
    }
  }

  /// No timer reaches a child while the kernel takes it apart. That time is measured, and gives one
  /// sample for each period of it.
  void add_exit_time(TaskId id, Nanos cpu, Instant time) {
    const Nanos period = context_->clock.period;
    exit_time_ += cpu;
    if (exit_time_ < period) return;
    const Nanos sampled = exit_time_ / period * period;
    exit_time_ -= sampled;
    const Frame frame = Frame::exit();
    const SampleOwner owner{Scope::self, id, target().processes.find(id)->name, id};
    BatchBuilder& batch = context_->main_batch();
    if (batch.add({{&frame, 1}, std::nullopt, owner, {}, time, sampled.count()}))
      batch.health().sampled_cpu += sampled;
  }

  /// Recordings hold these names.
  std::string_view reason_for(const CpuAccounts::Gap& gap) {
    if (total(context_->main_batch().health().samples_lost) *
            static_cast<std::uint64_t>(context_->clock.period.count()) >
        static_cast<std::uint64_t>(gap.cpu.count()) / 2)
      return "samples_lost";
    if (split_) {
      if ((gap.flags & Member::kSandboxed) != 0) return "timers_ruled_out";
      if ((gap.flags & Member::kHasNoPool) != 0) return "too_many_users";
      if ((gap.flags & Member::kLacksTimer) != 0) return "no_timer";
      return (gap.flags & Member::kBlocksSignal) != 0 ? "signal_blocked" : "not_reached";
    }
    if (!perf_ || perf_->events().on_whole_cpus()) return "not_reached";
    if (perf_->events().threads_missed() != 0) return "no_events";
    return has_short_tasks_ ? "short_tasks" : "not_reached";
  }

  CaptureContext* context_;
  std::optional<PerfSampler> perf_;
  std::optional<TimerSampler> timers_;
  std::optional<ThreadEvents> next_events_;  ///< During a change of the rate.
  CpuAccounts accounts_;
  SeccompState seccomp_;                       ///< Under which the first sampler was opened.
  std::optional<EventLoad> load_;              ///< While the arrangement of events may change.
  std::optional<UnreachedThreads> unreached_;  ///< Where timers are the first sampler.

  std::optional<ThreadSplit> split_;      ///< Where there are timers.
  std::unordered_set<TaskId> unsampled_;  ///< They block the signal, and have no events.
  std::size_t events_in_use_ = 0;         ///< For unreached threads, when that was last checked.
  Nanos exit_time_ = random_between({}, context_->clock.period);
  std::optional<DeepThreads> deep_;
  bool has_tried_deep_stacks_ = false;
  bool has_short_tasks_ = false;
  bool whole_cpus_failed_ = false;
  bool stopping_ = false;
};

inline SourceFactory cpu_source(const Config& /*config*/) { return {1, &CpuSource::open}; }

}  // namespace sideband::detail
