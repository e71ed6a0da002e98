#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/os/threads.hpp"
#include "sideband/perf/event.hpp"
#include "sideband/perf/ring_set.hpp"
#include "sideband/perf/task_names.hpp"

namespace sideband::detail {

struct OwnSamplerOptions {
  SampleClock clock;
  std::uint64_t register_mask = 0;
  std::uint64_t stack_bytes = 0;
  std::size_t most_events = 0;  ///< Each takes a descriptor.
};

/// Samples every thread of this process. Each thread that exists at the start gets an event for
/// each CPU, later threads inherit them, and all events of a CPU write to one ring.
///
/// The rings hang on the thread that opens the sampler, which must outlive it.
class OwnSampler {
 public:
  static Result<OwnSampler> open(const OwnSamplerOptions& options) {
    const RingSize size = ring_size(options);
    auto rings = RingSet::open(anchor_event(), own_thread(), size);
    if (!rings) return explain_open_failure(rings.error(), paranoid_level());

    OwnSampler sampler{std::move(*rings), options};
    sampler.shrunk_ = sampler.rings_.ring_bytes() < size.wanted;
    if (const auto attached = sampler.attach_all(options.most_events); !attached) {
      return attached.error();
    }
    return sampler;
  }

  [[nodiscard]] RingSet& rings() noexcept { return rings_; }
  [[nodiscard]] TaskNames& names() noexcept { return names_; }
  [[nodiscard]] bool sees_kernel() const noexcept { return attr_.exclude_kernel == 0; }
  [[nodiscard]] bool rings_shrunk() const noexcept { return shrunk_; }
  [[nodiscard]] std::size_t ring_bytes() const noexcept { return rings_.ring_bytes(); }
  [[nodiscard]] std::size_t event_count() const noexcept { return events_.size(); }
  [[nodiscard]] std::size_t threads_missed() const noexcept { return threads_missed_; }

  /// Like `RingSet::drain`, with `visit(record)`, and with each of our threads counted once.
  template <class Visit>
  void drain(Instant until, Visit visit) {
    rings_.drain(until, [&](const Record& record, std::size_t ring) {
      // Before Linux 5.13, forked children inherit the events too.
      const bool ours = record.origin.process == process_;
      if (!ours && record.type != PERF_RECORD_LOST) return;
      if (record.type != PERF_RECORD_SAMPLE) {
        names_.apply(record);
        forget_choices(record);
      } else if (is_duplicate(record.origin, ring)) {
        return;
      }
      visit(record);
    });
  }

 private:
  OwnSampler(RingSet rings, const OwnSamplerOptions& options)
      : rings_{std::move(rings)}, attr_{clock_event(options.clock)} {
    attr_.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr_.sample_regs_user = options.register_mask;
    attr_.sample_stack_user =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(options.stack_bytes, 65528) / 8 * 8);
    attr_.mmap = 1;
    attr_.mmap2 = 1;
    attr_.inherit = 1;
    attr_.inherit_thread = 1;
    attr_.remove_on_exec = 1;
  }

  /// Needs no privilege, and is not inherited.
  static perf_event_attr anchor_event() noexcept {
    perf_event_attr attr = dummy_event();
    attr.exclude_kernel = 1;
    return attr;
  }

  /// Room for about a tenth of a second of a busy CPU, within a cap for the whole machine.
  static RingSize ring_size(const OwnSamplerOptions& options) {
    constexpr std::size_t kMiB = std::size_t{1} << 20U;
    const std::size_t record = std::bit_ceil(options.stack_bytes);
    const auto samples =
        static_cast<std::size_t>(std::chrono::milliseconds{100} / options.clock.period);
    const std::size_t share = std::bit_floor(128 * kMiB / online_cpus().size());
    const std::size_t wanted = std::min(std::bit_ceil(std::max<std::size_t>(samples, 32) * record),
                                        std::clamp(share, 8 * record, 4 * kMiB));
    return {.wanted = std::max(wanted, kMiB / 16), .least = std::max(2 * record, kMiB / 16)};
  }

  /// Gives up what the kernel refuses, one step at a time. False if nothing is left to give up.
  bool ask_for_less(const Error& error) noexcept {
    if (error.code == EINVAL && attr_.inherit_thread != 0) {
      attr_.inherit_thread = 0;
      attr_.remove_on_exec = 0;
      return true;
    }
    if (is_denial(error) && sees_kernel()) {
      attr_.exclude_kernel = 1;
      attr_.exclude_callchain_kernel = 1;
      return true;
    }
    return false;
  }

  Result<void> attach(TaskId thread) {
    for (const RingSet::Member& ring : rings_.members()) {
      auto event = open_event(attr_, thread, ring.cpu);
      while (!event && events_.empty() && ask_for_less(event.error())) {
        event = open_event(attr_, thread, ring.cpu);
      }
      if (!event) return event.error();
      if (::ioctl(event->get(), PERF_EVENT_IOC_SET_OUTPUT, ring.event.get()) != 0) {
        return system_error("PERF_EVENT_IOC_SET_OUTPUT", errno);
      }
      events_.push_back(std::move(*event));
    }
    // When all of a thread's events are inherited, the kernel lets it trade them with its children
    // at a context switch. A child that then exits takes the parent's progress towards its next
    // sample along, and a thread that often starts short ones is hardly ever sampled.
    if (auto keeper = open_event(anchor_event(), thread, rings_.members().front().cpu)) {
      events_.push_back(std::move(*keeper));
    }
    return {};
  }

  /// A thread that we have not reached yet can start others, so the list is read until it holds
  /// nothing new. Under constant churn that is never, but by then the new ones have inherited.
  Result<void> attach_all(std::size_t most_events) {
    constexpr int kMostPasses = 4;
    Error failure{"too few descriptors are left for perf events", EMFILE};
    std::size_t known = 0;
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const auto threads = own_threads();
      if (!threads) return Error{concat("procfs is needed: ", threads.error().message), ENOENT};
      for (const OwnThread& thread : *threads) {
        if (!chosen_events_.try_emplace(thread.id).second) continue;
        names_.set(thread.id, read_line(concat(thread.folder, "/comm")));
        if (events_.size() + rings_.members().size() >= most_events) {
          ++threads_missed_;
        } else if (const auto done = attach(thread.id); !done && done.error().code != ESRCH) {
          ++threads_missed_;
          failure = done.error();
        }
      }
      if (std::exchange(known, chosen_events_.size()) == chosen_events_.size()) break;
    }
    if (events_.empty()) return explain_open_failure(failure, paranoid_level());
    return {};
  }

  /// A thread born while we attached can have both inherited events and its own, and passes both
  /// on. On each CPU, only the first event that reports it counts.
  bool is_duplicate(const RecordOrigin& origin, std::size_t ring) {
    constexpr std::size_t kMostChoices = std::size_t{1} << 17U;
    const std::size_t ring_count = rings_.members().size();
    if (chosen_events_.size() * (ring_count + 8) > kMostChoices) chosen_events_.clear();
    std::vector<EventId>& chosen = chosen_events_[origin.thread];
    chosen.resize(ring_count);
    if (chosen[ring] == EventId{}) chosen[ring] = origin.event;
    return chosen[ring] != origin.event;
  }

  /// Thread numbers are reused, by threads that descend from other events.
  void forget_choices(const Record& record) {
    if (record.type != PERF_RECORD_FORK && record.type != PERF_RECORD_EXIT) return;
    if (const auto task = parse_fixed<TaskRecord>(record.body)) chosen_events_.erase(task->thread);
  }

  RingSet rings_;
  perf_event_attr attr_;
  std::vector<Descriptor> events_;
  TaskNames names_;
  std::unordered_map<TaskId, std::vector<EventId>> chosen_events_;  ///< By ring.
  TaskId process_ = own_process();
  std::size_t threads_missed_ = 0;
  bool shrunk_ = false;
};

}  // namespace sideband::detail
