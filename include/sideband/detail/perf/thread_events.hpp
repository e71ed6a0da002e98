#pragma once

#include <sys/ioctl.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/perf/event.hpp"
#include "sideband/detail/perf/ring_set.hpp"

namespace sideband::detail {

/// One kind of event on every thread of this process. Each thread that exists at the start gets one
/// for each CPU, later threads inherit them, and all events of a CPU write to one ring.
///
/// The rings belong to events on the thread that opens them, so that thread must outlive them.
class ThreadEvents {
 public:
  struct Options {
    perf_event_attr attr;
    RingSize rings;
    std::size_t max_events = 0;  ///< Each takes a descriptor.
    /// If false, and kernel sampling is denied, only user code is sampled.
    bool needs_kernel = false;
    Descriptor filter = {};  ///< A BPF program that decides which samples are written.
    /// One event for each CPU instead, whose filter keeps this process's samples. It costs nothing
    /// for each thread or context switch, and needs CAP_PERFMON and CAP_BPF.
    bool whole_cpus = false;
  };

  static Result<ThreadEvents> open(Options options) {
    options.attr.disabled = options.attr.exclude_idle = options.whole_cpus;
    auto rings = options.whole_cpus ? RingSet::open(options.attr, std::nullopt, options.rings)
                                    : RingSet::open(anchor_event(), own_thread(), options.rings);
    if (!rings) return rings.error();
    ThreadEvents events{std::move(*rings), std::move(options)};
    if (const auto attached =
            events.on_whole_cpus() ? events.enable_filtered(std::nullopt) : events.attach_all(0);
        !attached)
      return attached.error();
    return events;
  }

  [[nodiscard]] RingSet& rings() noexcept { return rings_; }
  [[nodiscard]] bool on_whole_cpus() const noexcept { return options_.whole_cpus; }
  [[nodiscard]] bool sees_kernel() const noexcept { return options_.attr.exclude_kernel == 0; }
  [[nodiscard]] bool rings_shrunk() const noexcept { return ring_bytes() < options_.rings.wanted; }
  [[nodiscard]] std::size_t ring_bytes() const noexcept { return rings_.ring_bytes(); }
  [[nodiscard]] std::size_t event_count() const noexcept { return events_.size(); }
  [[nodiscard]] std::size_t threads_missed() const noexcept { return threads_missed_; }

  /// Starts sampling on a CPU that has come online. Events on threads survive while their CPU is
  /// offline, so they are opened only for a CPU that is new.
  Result<void> add_cpu(Cpu cpu) {
    const auto& members = rings_.members();
    if (options_.whole_cpus) {
      const auto renewed = rings_.renew(cpu);
      return renewed ? enable_filtered(cpu) : renewed;
    }
    if (std::any_of(members.begin(), members.end(), [&](const auto& at) { return at.cpu == cpu; }))
      return {};
    if (const auto added = rings_.renew(cpu); !added) return added.error();
    const std::size_t missed = threads_missed_;
    if (const auto attached = attach_all(members.size() - 1); !attached) return attached.error();
    return threads_missed_ == missed ? Result<void>{} : too_few_descriptors();
  }

  /// Whether a record from one of our rings should be used. Two kinds are dropped. Before Linux
  /// 5.13, forked children inherit the events too. And a thread that started while we attached can
  /// have both inherited events and its own, and passes both on to its children. So on each CPU,
  /// only the first event that reports a thread counts for it.
  bool accepts(const Record& record, std::size_t ring) {
    if (record.type == PERF_RECORD_LOST) return true;
    if (record.origin.process != process_) return false;
    if (options_.whole_cpus ||
        (record.type != PERF_RECORD_SAMPLE && record.type != PERF_RECORD_SWITCH))
      return true;

    constexpr std::size_t kMaxChoices = std::size_t{1} << 17U;
    const std::size_t ring_count = rings_.members().size();
    if (chosen_events_.size() * (ring_count + 8) > kMaxChoices) chosen_events_.clear();
    std::vector<EventId>& chosen = chosen_events_[record.origin.thread];
    chosen.resize(ring_count);
    if (chosen[ring] == EventId{}) chosen[ring] = record.origin.event;
    return chosen[ring] == record.origin.event;
  }

  /// Call it when a thread starts or ends. Its id can be reused by a thread that inherited other
  /// events.
  void forget(TaskId thread) { chosen_events_.erase(thread); }

 private:
  ThreadEvents(RingSet rings, Options options)
      : rings_{std::move(rings)}, options_{std::move(options)} {
    options_.attr.inherit = 1;
    options_.attr.inherit_thread = 1;
    options_.attr.remove_on_exec = 1;
  }

  static Error too_few_descriptors() {
    return {"too few descriptors are left for perf events", EMFILE};
  }

  /// Needs no privilege, and is not inherited.
  static perf_event_attr anchor_event() noexcept {
    perf_event_attr attr = dummy_event();
    attr.exclude_kernel = 1;
    return attr;
  }

  /// Drops the feature that the kernel has refused, so that the open can be tried again. False if
  /// there is none to drop.
  bool reduce_request(const Error& error) noexcept {
    perf_event_attr& attr = options_.attr;
    if (error.code == EINVAL && attr.inherit_thread != 0) {
      attr.inherit_thread = 0;
      attr.remove_on_exec = 0;
      return true;
    }
    if (is_denial(error) && sees_kernel() && !options_.needs_kernel) {
      attr.exclude_kernel = 1;
      attr.exclude_callchain_kernel = 1;
      return true;
    }
    return false;
  }

  Result<void> enable_filtered(std::optional<Cpu> only) {
    for (const RingSet::Member& ring : rings_.members()) {
      if (only.value_or(ring.cpu) != ring.cpu) continue;
      if (::ioctl(ring.event.get(), PERF_EVENT_IOC_SET_BPF, options_.filter.get()) != 0 ||
          ::ioctl(ring.event.get(), PERF_EVENT_IOC_ENABLE, 0) != 0)
        return system_error("PERF_EVENT_IOC_SET_BPF", errno);
    }
    return {};
  }

  Result<void> attach(TaskId thread, std::size_t first_ring) {
    for (const RingSet::Member& ring : std::span{rings_.members()}.subspan(first_ring)) {
      auto event = open_event(options_.attr, thread, ring.cpu);
      while (!event && events_.empty() && reduce_request(event.error())) {
        event = open_event(options_.attr, thread, ring.cpu);
      }
      if (!event) return event.error();
      if (options_.filter &&
          ::ioctl(event->get(), PERF_EVENT_IOC_SET_BPF, options_.filter.get()) != 0) {
        return system_error("PERF_EVENT_IOC_SET_BPF", errno);
      }
      if (::ioctl(event->get(), PERF_EVENT_IOC_SET_OUTPUT, ring.event.get()) != 0) {
        return system_error("PERF_EVENT_IOC_SET_OUTPUT", errno);
      }
      events_.push_back(std::move(*event));
    }
    // Add one event that is not inherited. If all of a thread's events are inherited, the kernel
    // swaps them with a child's at a context switch. A child that then exits takes the parent's
    // progress towards its next sample with it, so a thread that often starts short threads would
    // hardly ever be sampled.
    if (auto uninherited = first_ring == 0
                               ? open_event(anchor_event(), thread, rings_.members().front().cpu)
                               : Error{}) {
      events_.push_back(std::move(*uninherited));
    }
    return {};
  }

  /// Attaches to every thread. One that has no events yet can start others, so the list is read
  /// again until it has nothing new. The passes are limited because threads may keep starting; by
  /// then, new ones inherit the events.
  Result<void> attach_all(std::size_t first_ring) {
    constexpr int kMaxPasses = 4;
    Error failure = too_few_descriptors();
    std::set<TaskId> visited;
    for (int pass = 0; pass < kMaxPasses; ++pass) {
      const auto threads = own_threads();
      if (!threads) return Error{concat("procfs is needed: ", threads.error().message), ENOENT};
      const std::size_t known = visited.size();
      for (const OwnThread& thread : *threads) {
        if (!visited.insert(thread.id).second) continue;
        if (events_.size() + rings_.members().size() - first_ring >= options_.max_events) {
          ++threads_missed_;
        } else if (const auto done = attach(thread.id, first_ring);
                   !done && done.error().code != ESRCH) {
          ++threads_missed_;
          failure = done.error();
        }
      }
      if (visited.size() == known) break;
    }
    return events_.empty() ? failure : Result<void>{};
  }

  RingSet rings_;
  Options options_;
  std::vector<Descriptor> events_;
  std::unordered_map<TaskId, std::vector<EventId>> chosen_events_;  ///< By ring.
  TaskId process_ = own_process();
  std::size_t threads_missed_ = 0;
};

}  // namespace sideband::detail
