#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/agent/sources.hpp"
#include "sideband/detail/capture/stack_reader.hpp"
#include "sideband/detail/sources/off_cpu/off_cpu_aggregator.hpp"
#include "sideband/detail/sources/probe/probe_aggregator.hpp"

namespace sideband::detail {

/// Turns the records of the sampling rings into drafts of batches, and counts what is lost on the
/// way. For the capture thread.
class Collector {
 public:
  Collector(Sources& sources, LabelPool* labels, const std::vector<MemoryArea>& areas,
            Instant areas_read_at)
      : sources_{&sources},
        stacks_{areas, areas_read_at, sources.max_modules, sources.side_band.get()},
        labels_{labels} {
    if (sources.waits)
      waits_.emplace(labels_, sources.own->names(), sources.waits->stacks.has_value());
    if (sources.probes) hits_.emplace(*sources.probes, stacks_, labels_, sources.own->names());
  }

  /// The batch should end now, whatever its interval.
  [[nodiscard]] bool should_flush() noexcept {
    return cpu_.samples.should_flush() || (waits_ && waits_->draft().samples.should_flush()) ||
           (hits_ && hits_->draft().samples.should_flush());
  }

  /// No sample before this is left to resolve.
  [[nodiscard]] Instant settled() const noexcept { return settled_; }

  /// Reads the records up to `until`. Returns false if some must wait for the side band.
  bool collect(Instant until) {
    SideBand* const side_band = sources_->side_band.get();
    settled_ = side_band != nullptr ? side_band->watermark(until) : until;
    labels_.catch_up();
    for (; !waiting_.empty() && waiting_.front().stack.time <= settled_; waiting_.pop_front()) {
      const Waiting& sample = waiting_.front();
      add(sample.stack, sample.owner, sample.labels, 1);
    }
    if (sources_->own) collect_events(until);
    if (sources_->timers) collect_timers(until);
    if (sources_->host) {
      sources_->host->drain(settled_, [&](const Record& record) { on_host_record(record); });
    }
    if (side_band != nullptr) side_band->stubs().forget_before(settled_);
    labels_.forget_before(until);
    return settled_ == until;
  }

  /// How long until `collect` should be called again, even if no ring asks for it.
  [[nodiscard]] Nanos patience() const noexcept {
    // A library's file is opened when its mapping is read, which should be before it is replaced.
    const Nanos longest = std::chrono::milliseconds{idle_ ? 800 : 500};
    return std::min(labels_.patience(),
                    sources_->timers
                        ? std::clamp(100 * rescan_cost_, TimerSampler::kLookInterval, longest)
                        : longest);
  }

  /// Fails if sampling cannot go on.
  Result<void> look_after_threads() {
    return sources_->timers ? sources_->timers->look_after(cpu_.health) : Result<void>{};
  }

  [[nodiscard]] std::uint64_t threads_started() const noexcept { return threads_started_; }

  /// Whether the process may have mapped or unmapped anything. Timers rescan by themselves.
  [[nodiscard]] bool busy_since(Instant time) const noexcept { return last_busy_ >= time; }

  void note_stop(Instant asked_at) noexcept {
    if (waits_) waits_->ignore_from(asked_at);
  }

  void rescan() { stacks_.rescan(); }

  /// What was mapped there, and who woke or ended there, went unreported.
  void note_unwatched_cpu() {
    rescan();
    if (waits_) waits_->doubt_open_waits(last_switch_);
  }

  /// Counts the samples that still wait for the side band as lost.
  void abandon_waiting() {
    add_count(cpu_.health.samples_lost, "side_band_late", waiting_.size());
    waiting_.clear();
  }

  void count_gap(std::string_view reason, std::uint64_t count) {
    add_count(cpu_.health.gaps, reason, count);
  }

  /// The drafts since the last call, by kind. `end` is what `collect` was last called with.
  std::map<BatchKind, BatchBuilder> take(Instant end) {
    count_gap("label_changes_lost", labels_.take_lost());
    std::map<BatchKind, BatchBuilder> drafts;
    drafts[BatchKind::cpu] = std::exchange(cpu_, {});
    if (waits_) drafts[BatchKind::off_cpu] = waits_->take(end);
    if (hits_) drafts[BatchKind::probe] = std::exchange(hits_->draft(), {});
    return drafts;
  }

 private:
  static constexpr std::size_t kMaxWaiting = 4096;

  struct Waiting {
    RawStack stack;
    SampleOwner owner;
    ThreadLabels labels;
    std::vector<std::shared_ptr<const Module>> modules = {};
  };

  void collect_events(Instant until) {
    ThreadEvents& own = sources_->own->events();
    RingSet& rings = own.rings();
    AddressSpace& space = stacks_.space();
    if (rings.overflowed()) space.distrust(own_memory_areas());
    idle_ = rings.empty();
    if (!idle_) last_busy_ = until;

    rings.drain_with(sources_->further_rings(), until,
                     [&](const Record& record, RingSet& set, std::size_t ring) {
                       if (&set == &rings) {
                         if (own.accepts(record, ring)) on_own_record(record);
                       } else if (!waits_ || !on_wait_record(record, set, ring)) {
                         hits_->on_record(record, set, settled_);
                       }
                     });

    if (waits_ && sources_->waits->switches.rings().overflowed()) {
      waits_->doubt_open_waits(last_switch_);
      sources_->waits->switches.rings().forget_overflow();
    }
    if (!rings.overflowed()) return;
    rings.forget_overflow();
    if (!space.distrusted()) space.distrust(own_memory_areas());
    rescan();
  }

  /// Nothing reports mappings here. Rescanning first leaves names only to those that were in place
  /// both before and after the samples.
  void collect_timers(Instant until) {
    TimerSampler& timers = *sources_->timers;
    if (timers.empty()) return;
    const Nanos spent = read_clock(CLOCK_THREAD_CPUTIME_ID);
    rescan();
    rescan_cost_ = read_clock(CLOCK_THREAD_CPUTIME_ID) - spent;
    timers.drain(until, cpu_.health, [&](const TimerSample& sample) {
      add(stacks_.read(sample, timers.stack_bytes()),
          {Scope::self, sample.thread, until_nul(bytes_of(sample.name))},
          labels_.at(sample.thread, sample.time), sample.periods);
    });
  }

  void on_own_record(const Record& record) {
    if (record.type == PERF_RECORD_SAMPLE) return on_own_sample(record);
    sources_->own->names().apply(record);
    cpu_.count_loss(record, "ring_full");
    if (record.type == PERF_RECORD_MMAP2) {
      if (const auto area = parse_mmap(record.body))
        stacks_.space().map(*area, record.origin.time());
    } else if (const auto comm = parse_comm(record.body);
               comm && waits_ && record.type == PERF_RECORD_COMM) {
      waits_->on_rename(comm->thread);
    } else if (const auto task = parse_fixed<TaskRecord>(record.body);
               task && (record.type == PERF_RECORD_FORK || record.type == PERF_RECORD_EXIT)) {
      sources_->for_each_thread_events([&](ThreadEvents& events) { events.forget(task->thread); });
      if (record.type == PERF_RECORD_FORK && task->process == task->parent_process)
        ++threads_started_;
      if (hits_ && task->process != task->parent_process && record.type == PERF_RECORD_FORK)
        sources_->probes->note_fork();
      if (waits_) waits_->on_exit(task->thread, record.origin.time());
    }
  }

  void on_own_sample(const Record& record) {
    const auto sample = parse_sample(record.body, arch::kRegisterCount);
    if (!sample) return add_count(cpu_.health.samples_lost, "malformed", 1);
    const TaskId thread = record.origin.thread;
    const RawStack& stack = stacks_.read(*sample, record.origin.time());
    const SampleOwner owner{Scope::self, thread, sources_->own->names().name(thread)};
    const ThreadLabels& labels = labels_.at(thread, stack.time);
    if (stack.kernel.empty() || stack.time <= settled_) return add(stack, owner, labels, 1);

    if (waiting_.size() >= kMaxWaiting)
      return add_count(cpu_.health.samples_lost, "side_band_late", 1);
    Waiting& waiting = waiting_.emplace_back(Waiting{stack, owner, labels});
    for (const CodeAddress& code : stack.user) {
      if (code.module != nullptr) waiting.modules.push_back(code.module->shared_from_this());
    }
  }

  /// False if `set` is not one of the switch sampler's.
  bool on_wait_record(const Record& record, const RingSet& set, std::size_t ring) {
    SwitchSampler& sampler = *sources_->waits;
    const TaskId thread = record.origin.thread;
    const bool is_sample = record.type == PERF_RECORD_SAMPLE;
    if (sampler.stacks && &set == &sampler.stacks->rings()) {
      if (!is_sample || !sampler.stacks->accepts(record, ring) || !waits_->follows(thread))
        return true;
      if (const auto sample = parse_sample(record.body, arch::kRegisterCount)) {
        const RawStack& stack = stacks_.read(*sample, record.origin.time());
        waits_->note_stack(thread, stacks_.frames(stack, settled_), stack.cut);
      }
      return true;
    }
    if (&set != &sampler.switches.rings()) return false;
    if (!sampler.switches.accepts(record, ring)) return true;
    if (is_sample) waits_->note_place(thread, record.body);
    if (record.type == PERF_RECORD_SWITCH) {
      waits_->on_switch(record);
      last_switch_ = record.origin.time();
    }
    waits_->draft().count_loss(record, "switch_ring_full");
    return true;
  }

  void on_host_record(const Record& record) {
    if (record.type != PERF_RECORD_SAMPLE) return cpu_.count_loss(record, "host_ring_full");
    const auto sample = parse_sample(record.body, 0);
    if (!sample) return add_count(cpu_.health.samples_lost, "malformed", 1);
    const auto frames = stacks_.frames(stacks_.read(*sample, record.origin.time()), settled_);
    if (std::none_of(frames.begin(), frames.end(),
                     [](const Frame& frame) { return frame.program() != nullptr; }))
      return;
    const SampleOwner owner{Scope::host, {}, sources_->host->process_name(record.origin.process)};
    cpu_.add({frames, std::nullopt, owner, {}, record.origin.time(), sources_->clock.period});
  }

  void add(const RawStack& stack, const SampleOwner& owner, const ThreadLabels& labels,
           std::int64_t periods) {
    const Nanos weight = periods * sources_->clock.period;
    if (cpu_.add({stacks_.frames(stack, settled_), stack.cut, owner, labels, stack.time, weight}))
      cpu_.health.sampled_cpu += weight;
  }

  Sources* sources_;
  StackReader stacks_;
  LabelReader labels_;
  BatchBuilder cpu_;
  std::optional<OffCpuAggregator> waits_;
  std::optional<ProbeAggregator> hits_;
  Instant settled_;  ///< The side band's watermark.
  Instant last_switch_;
  Instant last_busy_;
  std::uint64_t threads_started_ = 0;
  bool idle_ = false;
  Nanos rescan_cost_{};
  std::deque<Waiting> waiting_;
};

}  // namespace sideband::detail
