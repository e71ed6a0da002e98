#pragma once

#include <cerrno>
#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/hints.hpp"
#include "sideband/detail/sources/cpu/cycles.hpp"
#include "sideband/detail/sources/cpu/event_load.hpp"
#include "sideband/detail/sources/cpu/perf_sampler.hpp"
#include "sideband/detail/sources/cpu/stack_pages.hpp"
#include "sideband/detail/sources/cpu/timer_sampler.hpp"

// Opens the sampler that gives the truest profile. Perf events do where they may see the kernel.
// Elsewhere they drop all time in system calls, which timers charge to the caller.

namespace sideband::detail {

struct Samplers {
  std::optional<PerfSampler> perf;
  std::optional<TimerSampler> timers;
};

inline CpuEventOptions cpu_event_options(CaptureContext& context) {
  const TargetOptions& target = context.target.options;
  return {context.clock,
          arch::kPerfRegisterMask,
          context.config.stack_size,
          context.descriptors.left_for_events(),
          context.may_sample_kernel,
          target.follows_children,
          usable_cpus(target.root),
          context.may_sample_kernel && context.config.bpf != BpfMode::off,
          target.follows_programs,
          target.may_have_go};
}

/// Why timers are the better choice; empty if perf events are. `kernel` is how a trial event fared.
inline std::string why_timers(const Config& config, const Result<void>& kernel,
                              const CpuEventOptions& events) {
  const bool asks_for_perf = config.sampler == SamplerMode::perf ||
                             config.event == SampleEvent::cycles ||
                             config.arrangement != Arrangement::automatic;
  if (asks_for_perf || !TimerSignal::is_unnoticeable()) return {};
  if (kernel)
    return events.ring_size().fits_limit(events.cpus.size())
               ? ""
               : why_rings_do_not_fit(events.cpus.size());
  const std::string paranoid = paranoid_level();
  if (kernel.error().code == EACCES && paranoid == "2") return why_no_kernel_time();
  return explain_open_failure(kernel.error(), paranoid).message;
}

inline Result<void> move_to_whole_cpus(CaptureContext& context, ThreadEvents& events,
                                       const StackPages* pages = nullptr) {
  const auto processes = context.target.processes.filter();
  auto filter = processes ? (*processes)->load_for_events([&](Assembler& code) {
    if (pages != nullptr) pages->add_copying(code, **processes);
  })
                          : processes.error();
  if (!filter) return filter.error();
  auto moved = events.move_to_whole_cpus(std::move(*filter));
  context.target.processes.check_programs();  // From here on, records report them.
  if (events.on_whole_cpus()) context.description.arrangement = "cpus";
  return moved;
}

inline void describe_events(const ThreadEvents& events, CaptureContext& context) {
  context.has_cpu_rings = true;
  context.target.processes.mappings().are_recorded = true;
  context.descriptors.add_events(events.event_count());
  Health& health = context.description;
  health.sampler = "perf";
  if (!events.on_whole_cpus()) health.arrangement = "threads";
  if (context.clock.cycles != 0) health.event = "cycles";
  health.kernel_sampled = context.may_sample_kernel;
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

inline Result<void> open_perf(CaptureContext& context, CpuEventOptions options,
                              Samplers& samplers) {
  const Config& config = context.config;
  Target& target = context.target;
  const auto clock =
      config.event == SampleEvent::cycles ? cycle_clock(options.clock.period) : options.clock;
  if (clock) options.clock = *clock;
  auto events = open_cpu_events(options);
  if (!events) return events.error();

  const bool asked_for_cpus = config.arrangement == Arrangement::cpus;
  const bool too_many = config.arrangement == Arrangement::automatic && options.with_kernel &&
                        EventLoad::too_many(EventLoad::thread_count(target.processes),
                                            options.cpus.size(), options.max_events);
  const Result<void> moved =
      asked_for_cpus || too_many ? move_to_whole_cpus(context, *events) : Result<void>{};
  const auto attached = target.processes.attach_to_all(
      [&](const std::vector<TaskId>& ids) { return events->attach(ids); });
  if (!attached && !events->on_whole_cpus())
    return explain_open_failure(attached.error(), paranoid_level());
  if (!moved && asked_for_cpus)
    context.note(concat("events are on threads: ", why_no_whole_cpus(moved.error())));
  if (!clock) {
    context.note(concat("sampling with cpu-clock, because there is no cycle counter (",
                        clock.error().message, ")"));
  }
  context.clock = options.clock;
  describe_events(*events, context);
  // Such a ring holds less than a tenth of a second.
  if (context.settings.hz > 1280 || events->ring_bytes() < options.ring_size().wanted / 2)
    context.needs_priority = true;
  if (const auto threads = ProcessView{target.options.root}.threads()) {
    for (const ListedThread& thread : *threads)
      target.names.set(thread.id, read_line(concat(thread.folder, "/comm")));
  }
  if (TreeMemory* const tree = target.options.tree) {  // An earlier agent may have used timers.
    tree->header().timer_mode.store(TimerMode::off);
    ThreadTimers::stop_all();
  }
  samplers.perf.emplace(context, std::move(*events));
  return {};
}

/// Events like `old`, with rings of their own, for another rate. They are running.
inline Result<ThreadEvents> reopen_events(CaptureContext& context, const SampleClock& clock,
                                          PerfSampler& old) {
  CpuEventOptions options = cpu_event_options(context);
  options.clock = clock;
  options.max_events += old.events().event_count();
  auto events = open_cpu_events(options);
  if (!events) return events;
  if (old.events().on_whole_cpus()) {
    if (const auto moved = move_to_whole_cpus(context, *events, old.pages()); !moved)
      return moved.error();
  }
  const auto attached = context.target.processes.attach_to_all(
      [&](const std::vector<TaskId>& ids) { return events->attach(ids); });
  if (!attached && !events->on_whole_cpus())
    return explain_open_failure(attached.error(), paranoid_level());
  if (events->threads_missed() > old.events().threads_missed())
    return Error{"some threads would get no events; raise RLIMIT_NOFILE", EMFILE};
  if (context.settings.hz > 1280 || events->ring_bytes() < options.ring_size().wanted / 2)
    raise_thread_priority();
  return events;
}

inline bool may_use_timers(const CaptureContext& context) noexcept {
  return context.target.options.tree != nullptr && context.target.options.tree->allows_timers() &&
         !Membership::is_silenced();
}

inline Result<void> open_timers(CaptureContext& context, const std::string& cause,
                                Samplers& samplers) {
  TimerSampler timers{context, TimerMode::all};
  if (const auto started = timers.start(); !started)
    return Error{concat(cause, "; timers do not work: ", started.error().message),
                 started.error().code};
  context.description.sampler = "timer";
  context.note(concat("sampling with timers, so without kernel or BPF frames: ", cause));
  samplers.timers = std::move(timers);
  return {};
}

inline Result<void> open_samplers(CaptureContext& context, Samplers& samplers) {
  if (context.config.sampler == SamplerMode::timer && may_use_timers(context))
    return open_timers(context, "SIDEBAND_SAMPLER is timer", samplers);
  const Result<void> kernel = try_event(/*with_kernel=*/true);
  context.may_sample_kernel = kernel.has_value();
  const CpuEventOptions options = cpu_event_options(context);
  const std::string cause =
      may_use_timers(context) ? why_timers(context.config, kernel, options) : "";
  if (!cause.empty()) {
    const Result<void> timers = open_timers(context, cause, samplers);
    return timers || !open_perf(context, options, samplers) ? timers : Result<void>{};
  }
  Result<void> perf = open_perf(context, options, samplers);
  if (perf || !may_use_timers(context)) return perf;
  return open_timers(context, perf.error().message, samplers);
}

}  // namespace sideband::detail
