#pragma once

#include <sys/ioctl.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sideband/detail/os/process_view.hpp"
#include "sideband/detail/perf/event.hpp"
#include "sideband/detail/perf/ring_set.hpp"

namespace sideband::detail {

/// One kind of event on the threads of some processes. Each thread that is attached gets one for
/// each CPU, the tasks that it starts inherit them, and all events of a CPU write to one ring. One
/// filtered event on a whole CPU can take the place of those.
///
/// The rings belong to events on the thread that opens them, so that thread must outlive them.
class ThreadEvents {
 public:
  struct Options {
    perf_event_attr attr;
    RingSize rings;
    std::vector<Cpu> cpus;
    std::size_t max_events = 0;  ///< Each takes a descriptor.
    bool follows_children = false;
    Descriptor filter = {};  ///< A BPF program that decides which samples are written.
    bool follows_programs = false;
  };

  /// It has only the rings, and samples nothing yet.
  static Result<ThreadEvents> open(Options options) {
    auto rings = RingSet::open(anchor_event(), own_thread(), options.rings, options.cpus);
    if (!rings) return rings.error();
    return ThreadEvents{std::move(*rings), std::move(options)};
  }

  [[nodiscard]] RingSet& rings() noexcept { return rings_; }
  [[nodiscard]] bool on_whole_cpus() const noexcept { return static_cast<bool>(cpu_filter_); }
  [[nodiscard]] std::size_t ring_bytes() const noexcept { return rings_.ring_bytes(); }
  [[nodiscard]] bool rings_shrunk() const noexcept {
    return ring_bytes() < options_.rings.for_machine(options_.cpus.size());
  }
  [[nodiscard]] std::size_t threads_missed() const noexcept { return threads_missed_; }

  /// Of those on threads.
  [[nodiscard]] std::size_t event_count() const noexcept { return event_count_; }

  [[nodiscard]] bool has_room() const noexcept {
    return event_count_ + thread_rings(0) < options_.max_events;
  }

  /// Attaches to every thread of the processes. It fails only if that works for none.
  Result<void> attach(const std::vector<TaskId>& processes) { return attach_all(processes, 0); }

  Result<void> attach_thread(TaskId thread, std::size_t first_ring = 0) {
    if (event_count_ + thread_rings(first_ring) >= options_.max_events)
      return too_few_descriptors();
    for (std::size_t ring = first_ring; ring < cpus_.size(); ++ring) {
      if (cpus_[ring].whole) continue;
      auto event = open_on(thread, ring);
      if (!event) return event.error();
      cpus_[ring].events.push_back({thread, std::move(*event)});
      ++event_count_;
    }
    // Add one event that is not inherited. If all of a thread's events are inherited, the kernel
    // swaps them with a child's at a context switch. A child that then exits takes the parent's
    // progress towards its next sample with it, so a thread that often starts short threads would
    // hardly ever be sampled.
    const bool counts_time = options_.attr.sample_period > 1 && first_ring == 0;
    if (auto kept = counts_time ? open_event(anchor_event(), thread, cpu_of(0)) : Error{}) {
      uninherited_.push_back({thread, std::move(*kept)});
      ++event_count_;
    }
    return {};
  }

  /// The tasks that have inherited a thread's events lose them too.
  void detach_all_but(const std::unordered_set<TaskId>& threads) {
    const auto is_unused = [&](const Event& event) { return !threads.contains(event.thread); };
    event_count_ -= std::erase_if(uninherited_, is_unused);
    for (CpuEvents& cpu : cpus_)
      event_count_ -= cpu.whole ? 0 : std::erase_if(cpu.events, is_unused);
  }

  /// Replaces the events on threads by one on each CPU, whose `filter` keeps the target's samples.
  /// That costs nothing for each thread or context switch, and sees the shortest task. It leaves
  /// out isolated CPUs, which it would interrupt even while the target is elsewhere.
  Result<void> move_to_whole_cpus(Descriptor filter) {
    cpu_filter_ = std::move(filter);
    const std::vector<Cpu> isolated = isolated_cpus();
    for (std::size_t ring = 0; ring < cpus_.size(); ++ring) {
      if (has_cpu(isolated, cpu_of(ring))) continue;
      const Result<void> moved = cover_whole_cpu(ring);
      if (moved || moved.error().code == ENODEV) continue;  // It is offline.
      if (thread_rings(0) == cpus_.size()) cpu_filter_ = {};
      return moved.error();
    }
    if (thread_rings(0) == 0) event_count_ -= std::exchange(uninherited_, {}).size();
    return {};
  }

  /// Starts sampling on a CPU that has come online. Events on threads survive while their CPU is
  /// offline, so they are opened only for a CPU that is new.
  Result<void> add_cpu(Cpu cpu, const std::vector<TaskId>& processes) {
    std::size_t ring = 0;
    while (ring < cpus_.size() && cpu_of(ring) != cpu) ++ring;
    const bool whole = on_whole_cpus() && !has_cpu(isolated_cpus(), cpu);
    if (ring < cpus_.size() && !whole) return {};
    if (const auto added = rings_.renew(cpu); !added) return added.error();
    cpus_.resize(rings_.members().size());
    if (whole) return cover_whole_cpu(ring);
    const std::size_t missed = threads_missed_;
    if (const auto attached = attach_all(processes, ring); !attached) return attached.error();
    return threads_missed_ == missed ? Result<void>{} : too_few_descriptors();
  }

  /// Whether a record from one of our rings should be used. A thread that started while we attached
  /// can have both inherited events and its own, and passes both on to its children. So on each
  /// CPU, only the first event that reports a thread counts for it.
  bool accepts(const Record& record, std::size_t ring) {
    if (cpus_[ring].whole ||
        (record.type != PERF_RECORD_SAMPLE && record.type != PERF_RECORD_SWITCH))
      return true;

    constexpr std::size_t kMaxChoices = std::size_t{1} << 17U;
    if (chosen_events_.size() * (cpus_.size() + 8) > kMaxChoices) chosen_events_.clear();
    std::vector<EventId>& chosen = chosen_events_[record.origin.thread];
    chosen.resize(cpus_.size());
    if (chosen[ring] == EventId{}) chosen[ring] = record.origin.event;
    return chosen[ring] == record.origin.event;
  }

  /// Call it when a thread starts or ends. Its id can be reused by a thread that inherited other
  /// events.
  void forget(TaskId thread) { chosen_events_.erase(thread); }

 private:
  struct Event {
    TaskId thread;
    Descriptor fd;
  };

  /// The events that write to one ring.
  struct CpuEvents {
    std::vector<Event> events;
    bool whole = false;
  };

  ThreadEvents(RingSet rings, Options options)
      : rings_{std::move(rings)}, options_{std::move(options)}, cpus_(rings_.members().size()) {
    options_.attr.inherit = 1;
    options_.attr.inherit_thread = options_.follows_children ? 0 : 1;
    options_.attr.remove_on_exec = options_.follows_programs ? 0 : 1;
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

  [[nodiscard]] Cpu cpu_of(std::size_t ring) const noexcept { return rings_.members()[ring].cpu; }

  [[nodiscard]] std::size_t thread_rings(std::size_t first) const noexcept {
    const auto rest = std::span{cpus_}.subspan(first);
    return static_cast<std::size_t>(
        std::count_if(rest.begin(), rest.end(), [](const CpuEvents& at) { return !at.whole; }));
  }

  [[nodiscard]] Result<Descriptor> connect(Result<Descriptor> event, const Descriptor& filter,
                                           std::size_t ring) const {
    if (!event) return event;
    if (filter && ::ioctl(event->get(), PERF_EVENT_IOC_SET_BPF, filter.get()) != 0)
      return system_error("PERF_EVENT_IOC_SET_BPF", errno);
    if (::ioctl(event->get(), PERF_EVENT_IOC_SET_OUTPUT, rings_.members()[ring].event.get()) != 0)
      return system_error("PERF_EVENT_IOC_SET_OUTPUT", errno);
    return event;
  }

  Result<Descriptor> open_on(TaskId thread, std::size_t ring) {
    perf_event_attr& attr = options_.attr;
    auto event = open_event(attr, thread, cpu_of(ring));
    // Before Linux 5.13 all descendants keep the events, and their records are dropped later.
    if (event.error().code == EINVAL && (attr.remove_on_exec != 0 || attr.inherit_thread != 0)) {
      attr.inherit_thread = attr.remove_on_exec = 0;
      event = open_event(attr, thread, cpu_of(ring));
    }
    return connect(std::move(event), options_.filter, ring);
  }

  /// The old events stop within microseconds of the new one's start, which takes its first sample
  /// a whole period later. So nothing is counted twice.
  Result<void> cover_whole_cpu(std::size_t ring) {
    perf_event_attr attr = options_.attr;
    attr.inherit = attr.inherit_thread = attr.remove_on_exec = 0;
    attr.disabled = attr.exclude_idle = 1;
    auto event = connect(open_event(attr, std::nullopt, cpu_of(ring)), cpu_filter_, ring);
    if (!event) return event.error();
    if (::ioctl(event->get(), PERF_EVENT_IOC_ENABLE, 0) != 0)
      return system_error("PERF_EVENT_IOC_ENABLE", errno);
    CpuEvents& cpu = cpus_[ring];
    for (const Event& old : cpu.events) ::ioctl(old.fd.get(), PERF_EVENT_IOC_DISABLE, 0);
    if (!std::exchange(cpu.whole, true)) event_count_ -= cpu.events.size();
    cpu.events.clear();
    cpu.events.push_back({{}, std::move(*event)});
    rings_.close_events(cpu_of(ring));
    return {};
  }

  /// A thread that has no events yet can start others, so the lists are read again until they have
  /// nothing new. The passes are limited because threads may keep starting; by then, new ones
  /// inherit the events.
  Result<void> attach_all(const std::vector<TaskId>& processes, std::size_t first_ring) {
    constexpr int kMaxPasses = 4;
    if (thread_rings(first_ring) == 0) return {};
    Error failure = too_few_descriptors();
    std::set<TaskId> visited;
    for (int pass = 0; pass < kMaxPasses; ++pass) {
      const std::size_t known = visited.size();
      for (const TaskId process : processes) {
        const auto threads = ProcessView{process}.threads();
        if (!threads) {
          failure = {concat("procfs is needed: ", threads.error().message), ENOENT};
          continue;
        }
        for (const ListedThread& thread : *threads) {
          if (!visited.insert(thread.id).second) continue;
          const Result<void> done = attach_thread(thread.id, first_ring);
          if (done || done.error().code == ESRCH) continue;
          ++threads_missed_;
          failure = done.error();
        }
      }
      if (visited.size() == known) break;
    }
    return event_count_ == 0 ? failure : Result<void>{};
  }

  RingSet rings_;
  Options options_;
  std::vector<CpuEvents> cpus_;  ///< By ring.
  std::vector<Event> uninherited_;
  Descriptor cpu_filter_;
  std::unordered_map<TaskId, std::vector<EventId>> chosen_events_;  ///< By ring.
  std::size_t event_count_ = 0;
  std::size_t threads_missed_ = 0;
};

}  // namespace sideband::detail
