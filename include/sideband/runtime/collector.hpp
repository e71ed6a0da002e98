#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/elf/address_space.hpp"
#include "sideband/profile/sample_log.hpp"
#include "sideband/runtime/sources.hpp"
#include "sideband/unwind/unwinder.hpp"

namespace sideband::detail {

/// Turns the records of the sampling rings into a sample log, and counts what is lost on the way.
/// For the capture thread.
class Collector {
 public:
  Collector(Sources& sources, const std::vector<MemoryArea>& areas, Instant areas_read_at)
      : sources_{&sources}, space_{areas, areas_read_at, sources.most_modules} {}

  [[nodiscard]] const SampleLog& log() const noexcept { return log_; }

  /// No sample before this is left to resolve.
  [[nodiscard]] Instant settled() const noexcept { return settled_; }

  /// Reads the records up to `until`. Returns false if some must wait for the side band.
  bool collect(Instant until) {
    SideBand* const side_band = sources_->side_band.get();
    settled_ = side_band != nullptr ? side_band->watermark(until) : until;
    release_waiting();

    if (sources_->own) collect_events(until);
    if (sources_->timers) collect_timers(until);
    if (sources_->host) {
      sources_->host->drain(settled_, [&](const Record& record) { on_host_record(record); });
    }
    if (side_band != nullptr) side_band->stubs().forget_before(settled_);
    return settled_ == until;
  }

  /// How long until `collect` should be called again, even if no ring asks for it.
  [[nodiscard]] Nanos patience() const noexcept {
    // A library's file is opened when its mapping is read, which should be before it is replaced.
    constexpr Nanos kLongest = std::chrono::milliseconds{500};
    return sources_->timers ? std::clamp(100 * rescan_cost_, TimerSampler::kLookInterval, kLongest)
                            : kLongest;
  }

  /// Fails if sampling cannot go on.
  Result<void> look_after_threads() {
    return sources_->timers ? sources_->timers->look_after(health_) : Result<void>{};
  }

  /// Lets go of the modules that the host has unloaded.
  void rescan() {
    const std::vector<MemoryArea> areas = own_memory_areas();
    space_.rescan(areas, now());
    unwinder_.release_unused();
  }

  /// Counts the samples that still wait for the side band as lost.
  void abandon_waiting() {
    add_count(health_.samples_lost, "side_band_late", waiting_.size());
    waiting_.clear();
  }

  /// The samples and counters since the last call.
  std::pair<SampleLog, Health> take() {
    return {std::exchange(log_, {}), std::exchange(health_, {})};
  }

 private:
  static constexpr std::size_t kMostWaiting = 4096;

  /// A sample before its kernel addresses have been told apart from BPF ones.
  struct Unwound {
    SampleOwner owner{Scope::self, {}, {}};
    Instant time;
    Nanos weight{};
    std::vector<std::uint64_t> kernel;
    std::vector<CodeAddress> user;
    std::optional<Cut> cut;
  };

  struct Waiting {
    Unwound sample;
    std::vector<std::shared_ptr<const Module>> modules;
  };

  void collect_events(Instant until) {
    RingSet& rings = sources_->own->rings();
    if (rings.overflowed()) space_.distrust(own_memory_areas());
    sources_->own->drain(until, [&](const Record& record) { on_own_record(record); });
    if (!rings.overflowed()) return;
    rings.forget_overflow();
    if (!space_.distrusted()) space_.distrust(own_memory_areas());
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
    timers.drain(until, health_, [&](const TimerSample& sample) {
      start_sample(sample.time, sample.periods, {});
      current_.owner = {Scope::self, sample.thread, until_nul(bytes_of(sample.name))};
      const ThreadState state{Registers::from_context(sample.context), sample.stack,
                              sample.stack.size() == timers.stack_bytes(), sample.time};
      current_.cut = unwinder_.unwind(state, space_, current_.user);
      add(current_);
    });
  }

  void on_own_record(const Record& record) {
    if (record.type == PERF_RECORD_SAMPLE) {
      on_own_sample(record);
    } else if (record.type == PERF_RECORD_MMAP2) {
      if (const auto area = parse_mmap(record.body)) space_.map(*area, record.origin.time());
    } else {
      count_loss(record, "ring_full");
    }
  }

  void count_loss(const Record& record, std::string_view reason) {
    if (record.type == PERF_RECORD_THROTTLE) add_count(health_.gaps, "throttled", 1);
    if (record.type != PERF_RECORD_LOST) return;
    const auto lost = parse_fixed<LostRecord>(record.body);
    if (lost) add_count(health_.samples_lost, reason, lost->count);
  }

  void start_sample(Instant time, std::int64_t periods, Bytes kernel_chain) {
    current_.time = time;
    current_.weight = periods * sources_->clock.period;
    current_.cut.reset();
    current_.user.clear();
    current_.kernel.clear();
    for_each_kernel_address(kernel_chain,
                            [&](std::uint64_t address) { current_.kernel.push_back(address); });
  }

  void on_own_sample(const Record& record) {
    const auto sample = parse_sample(record.body, arch::kRegisterCount);
    if (!sample) return add_count(health_.samples_lost, "malformed", 1);
    start_sample(record.origin.time(), 1, sample->kernel_chain);
    const TaskId thread = record.origin.thread;
    current_.owner = {Scope::self, thread, sources_->own->names().name(thread)};
    // io_uring's workers, and threads that are exiting, have no user side.
    if (!sample->registers.empty()) {
      const ThreadState state{Registers::from_sample(sample->registers), sample->stack,
                              sample->stack_filled_copy, current_.time};
      current_.cut = unwinder_.unwind(state, space_, current_.user);
    }
    if (current_.user.empty() && current_.kernel.empty()) current_.cut = Cut::stack_unreadable;

    if (current_.kernel.empty() || current_.time <= settled_) return add(current_);
    if (waiting_.size() >= kMostWaiting)
      return add_count(health_.samples_lost, "side_band_late", 1);
    Waiting& waiting = waiting_.emplace_back(Waiting{current_, {}});
    for (const CodeAddress& code : current_.user) {
      if (code.module != nullptr) waiting.modules.push_back(code.module->shared_from_this());
    }
  }

  void on_host_record(const Record& record) {
    if (record.type != PERF_RECORD_SAMPLE) return count_loss(record, "host_ring_full");
    const auto sample = parse_sample(record.body, 0);
    if (!sample) return add_count(health_.samples_lost, "malformed", 1);
    start_sample(record.origin.time(), 1, sample->kernel_chain);
    if (!place_kernel_frames(current_)) return;
    const SampleOwner owner{Scope::host, {}, sources_->host->process_name(record.origin.process)};
    if (store(owner, current_)) ++health_.host_samples;
  }

  void release_waiting() {
    while (!waiting_.empty() && waiting_.front().sample.time <= settled_) {
      add(waiting_.front().sample);
      waiting_.pop_front();
    }
  }

  /// Starts `frames_` with the sample's kernel side. Returns whether any of it is BPF.
  bool place_kernel_frames(const Unwound& sample) {
    frames_.clear();
    bool has_bpf = false;
    for (const std::uint64_t address : sample.kernel) {
      const auto place = resolve_bpf(address, sample.time, /*is_caller=*/!frames_.empty());
      frames_.push_back(place ? Frame::bpf(*place->program, place->offset)
                              : kernel_frame(address, sample.time));
      has_bpf = has_bpf || place;
    }
    return has_bpf;
  }

  [[nodiscard]] Frame kernel_frame(std::uint64_t address, Instant time) const {
    const Stub* const stub =
        sources_->side_band ? sources_->side_band->stubs().resolve(address, time) : nullptr;
    return stub != nullptr ? Frame::stub(*stub, address) : Frame::kernel(address);
  }

  /// A caller's address is past its call, and may be on the next source line. A frame that was
  /// interrupted at its first instruction looks like a caller, but is none.
  [[nodiscard]] std::optional<ProgramAddress> resolve_bpf(std::uint64_t address, Instant time,
                                                          bool is_caller) const {
    if (!sources_->side_band) return std::nullopt;
    auto place = sources_->side_band->cache().resolve(address, time);
    if (place && is_caller && place->program->function_at(place->offset)->address != address) {
      place->offset = static_cast<CodeOffset>(raw(place->offset) - 1);
    }
    return place;
  }

  void add(const Unwound& sample) {
    place_kernel_frames(sample);
    for (const CodeAddress& code : sample.user) {
      frames_.push_back(Frame::native(code.module, code.address));
    }
    if (sample.cut) frames_.push_back(Frame::truncated());
    if (!store(sample.owner, sample)) return;
    ++health_.samples;
    health_.sampled_cpu += sample.weight;
    if (sample.cut) add_count(health_.stacks_cut, reason(*sample.cut), 1);
  }

  bool store(const SampleOwner& owner, const Unwound& sample) {
    if (log_.full()) {
      add_count(health_.samples_lost, "queue_full", 1);
      return false;
    }
    log_.add(frames_, owner, sample.time, sample.weight);
    return true;
  }

  Sources* sources_;
  AddressSpace space_;
  Unwinder unwinder_;
  SampleLog log_;
  Health health_;
  Instant settled_;  ///< The side band's watermark.
  Nanos rescan_cost_{};
  std::deque<Waiting> waiting_;
  // Reused, so that a sample allocates nothing.
  Unwound current_;
  std::vector<Frame> frames_;
};

}  // namespace sideband::detail
