#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/agent/sources.hpp"
#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/bpf/run_counters.hpp"
#include "sideband/detail/capture/hints.hpp"
#include "sideband/detail/sources/cpu/cycles.hpp"
#include "sideband/detail/sources/cpu/event_load.hpp"
#include "sideband/detail/sources/off_cpu/switch_filter.hpp"
#include "sideband/detail/symbols/kernel_symbols.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// A folder that is missing or closed to us may still become usable, and is kept.
inline std::optional<SharedCache> open_shared_cache(const std::string& path, Health& health) {
  if (path.empty()) return std::nullopt;
  SharedCache cache{path};
  cache.folder().create();
  const auto folder = cache.folder().open();
  if (folder || folder.error().code != CacheFolder::kUntrusted) return cache;
  add_note(health, concat("the shared cache is ignored: ", folder.error().message));
  return std::nullopt;
}

inline std::map<ProgramId, std::shared_ptr<Program>> published_programs(
    const std::optional<SharedCache>& cache) {
  std::map<ProgramId, std::shared_ptr<Program>> programs;
  if (!cache || !cache->has_publisher()) return programs;
  for (const ProgramId id : cache->loaded()) {
    const auto shared = cache->read(id);
    if (!shared && shared.error().code == ENOENT) continue;
    // An empty program keeps a bad entry in sight: it is counted, listed and warned of.
    programs[id] = shared ? shared->program : std::make_shared<Program>();
    programs[id]->info.id = id;
  }
  return programs;
}

/// Adds a note if programs can be heard of, but neither read nor looked up.
inline void check_program_access(const KernelSymbols& kernel, Sources& sources) {
  const auto listed = ProgramReader::list();
  sources.reads_programs = listed && kernel.visible();
  if (sources.reads_programs || (sources.cache && sources.cache->has_publisher())) return;
  add_note(sources.description,
           concat("BPF programs have no source lines, and those loaded before the agent are not "
                  "recognized: ",
                  listed ? why_no_kernel_addresses() : why_no_bpf_call(listed.error()),
                  listed ? "" : ", or run `sideband host`"));
}

inline void open_bpf_sources(const Config& config, DescriptorTable table,
                             const KernelSymbols& kernel, std::optional<TaskId> parent,
                             Sources& sources) {
  Health& health = sources.description;
  sources.cache = open_shared_cache(config.cache_dir, health);
  auto side_band = SideBand::open([cache = sources.cache] { return published_programs(cache); });
  if (!side_band) {
    add_note(health,
             concat("BPF programs are not profiled: ", why_no_host_events(side_band.error())));
    return;
  }
  sources.side_band = std::move(*side_band);
  check_program_access(kernel, sources);
  if (auto counters = config.bpf_stats ? enable_run_counters() : Error{}) {
    sources.run_counters = std::move(*counters);
  } else if (config.bpf_stats) {
    add_note(health,
             concat("BPF programs' runs are not counted: ", why_no_bpf_call(counters.error())));
  }
  // The side band's events cover whole CPUs, so this agent may sample them too.
  if (config.bpf != BpfMode::self)
    sources.role.emplace(config, sources.cache, table, sources.reads_programs, parent);
  sources.sample_host(sources.role && sources.role->wanted());
  if (const std::string obstacle = sources.role ? sources.role->obstacle() : "";
      !obstacle.empty()) {
    add_note(health, concat("sampling the host without an election (", obstacle,
                            "), so other agents may do it too: see SIDEBAND_CACHE_DIR"));
  }
}

inline void note_own_limits(const ThreadEvents& own, Health& health) {
  if (own.rings_shrunk()) add_note(health, why_rings_shrunk(own.ring_bytes()));
  if (own.threads_missed() != 0) {
    add_note(health, concat(std::to_string(own.threads_missed()),
                            " threads, and those that they start, are not sampled: raise "
                            "RLIMIT_NOFILE, or start the agent before them"));
  }
}

/// Returns how many descriptors it took.
inline Result<std::size_t> open_perf_sampler(const Config& config, std::size_t max_events,
                                             bool in_child, Sources& sources) {
  const auto wanted =
      config.event == SampleEvent::cycles ? cycle_clock(sources.clock.period) : sources.clock;
  const SampleClock clock = wanted ? *wanted : sources.clock;
  sources.own_options = {clock, arch::kPerfRegisterMask, config.stack_size, max_events};
  const bool whole_cpus =
      config.arrangement == Arrangement::cpus ||
      (may_choose_whole_cpus(config, clock, in_child) &&
       EventLoad::too_many(EventLoad::thread_count(), online_cpus().size(), max_events));
  auto filter = whole_cpus ? load_process_filter() : Error{};
  auto own = filter ? PerfSampler::open(sources.own_options, std::move(*filter)) : filter.error();
  if (!own && config.arrangement == Arrangement::cpus) {
    add_note(sources.description,
             concat("events are on threads: ", why_no_whole_cpus(own.error())));
  }
  if (!own) own = PerfSampler::open(sources.own_options);
  if (!own) return own.error();
  Health& health = sources.description;
  health.sampler = "perf";
  health.arrangement = own->events().on_whole_cpus() ? "cpus" : "threads";
  if (clock.cycles != 0) health.event = "cycles";
  if (!wanted) {
    add_note(health, concat("sampling with cpu-clock, because there is no cycle counter (",
                            wanted.error().message, ")"));
  }
  health.kernel_sampled = own->events().sees_kernel();
  note_own_limits(own->events(), health);
  if (!health.kernel_sampled) {
    add_note(health, concat("kernel time is missing",
                            config.bpf != BpfMode::off ? ", and so are BPF programs" : "",
                            ": only user code is sampled, because ", why_no_kernel_time()));
  }
  sources.clock = clock;
  return sources.own.emplace(std::move(*own)).events().event_count();
}

/// Returns how many descriptors it took.
inline std::size_t open_switch_sampler(const Config& config, std::size_t max_events,
                                       Sources& sources) {
  Health& health = sources.description;
  auto filter = health.kernel_sampled ? load_switch_filter() : Error{};
  const Error unfiltered = filter.error();
  auto waits =
      sources.own
          ? SwitchSampler::open({{{}, arch::kPerfRegisterMask, config.stack_size, max_events},
                                 kPlaceRegisterMask,
                                 health.kernel_sampled,
                                 filter ? std::move(*filter) : Descriptor{}})
          : Error{"it needs perf events"};
  if (!waits) {
    add_note(health, concat("off-CPU time is not recorded: ", waits.error().message));
    return 0;
  }
  if (!waits->stacks) {
    add_note(health,
             concat("waits have lengths and labels but no stacks, because ", why_no_kernel_time()));
  } else if (!unfiltered.message.empty()) {
    add_note(health, concat("rare waits of threads that switch often may have no stack: ",
                            why_no_switch_filter(unfiltered)));
  }
  const SwitchSampler& opened = sources.waits.emplace(std::move(*waits));
  if (const std::size_t missed = opened.switches.threads_missed(); missed != 0) {
    add_note(health, concat("the waits of ", std::to_string(missed),
                            " threads are missing: raise RLIMIT_NOFILE"));
  }
  return opened.switches.event_count() + (opened.stacks ? opened.stacks->event_count() : 0);
}

inline void open_probes(const Config& config, Sources& sources) {
  auto output = sources.own ? HitOutput::open(arch::kPerfRegisterMask, config.stack_size)
                            : Error{"they need perf events"};
  if (!output)
    return add_note(sources.description,
                    concat("no probe is attached: ", why_no_probes(output.error())));
  sources.probes = std::make_unique<ProbeSet>(std::move(*output));
}

inline void open_kernel_file(const std::string& path, const KernelSymbols& kernel,
                             Sources& sources) {
  auto file = KernelFile::open(path);
  Result<void> usable = file ? (*file)->check_build(kernel_build_id()) : file.error();
  if (usable && !kernel.visible())
    usable = Error{concat("where the kernel lies is unknown: ", why_no_kernel_addresses())};
  if (!usable)
    return add_note(sources.description,
                    concat("SIDEBAND_VMLINUX is not used: ", usable.error().message));
  sources.kernel_file = std::move(*file);
}

/// `cause` is why perf events are not used.
inline Result<void> open_timer_sampler(const Config& config, const Error& cause, Sources& sources) {
  auto timers =
      TimerSampler::open(sources.clock.period, config.stack_size, &arch::context_stack_pointer);
  if (!timers)
    return Error{concat(cause.message, "; timers do not work: ", timers.error().message),
                 cause.code != 0 ? cause.code : timers.error().code};
  sources.timers = std::move(*timers);
  sources.description.sampler = "timer";
  add_note(sources.description,
           concat("sampling with timers, so without kernel or BPF frames: ", cause.message));
  return {};
}

/// `parent` is given in a forked child.
inline Result<Sources> open_sources(const Config& config, DescriptorTable table,
                                    const KernelSymbols& kernel, std::optional<TaskId> parent) {
  // The rings of each CPU and a few files come first, then the threads' events. Modules share
  // the rest with their debug files.
  const std::size_t rings = 3 + (config.off_cpu ? 2U : 0U) + (config.probes.empty() ? 0U : 3U);
  const std::size_t reserved = rings * online_cpus().size() + 24;
  const std::size_t budget = std::max(descriptor_budget(table), reserved) - reserved;

  Sources sources{{Nanos{std::chrono::seconds{1}} / config.hz}};
  Health& health = sources.description;
  health.event = "cpu-clock";
  health.bpf = "off";
  health.rate_asked = config.hz;
  const auto events = config.sampler == SamplerMode::timer
                          ? Error{"SIDEBAND_SAMPLER is timer"}
                          : open_perf_sampler(config, budget * 3 / 4, parent.has_value(), sources);
  if (!events && config.sampler == SamplerMode::perf) return events.error();
  if (const auto opened =
          events ? Result<void>{} : open_timer_sampler(config, events.error(), sources);
      !opened)
    return opened.error();
  std::size_t taken = events ? *events : 0;
  if (config.off_cpu) taken += open_switch_sampler(config, budget * 3 / 4 - taken, sources);
  if (!config.probes.empty()) open_probes(config, sources);
  sources.max_modules = std::min<std::size_t>((budget - taken) * 3 / 4, 4096);

  // What a child did before its agent began is CPU time without samples.
  if (!parent) sources.cpu_at_start = ProcessCpu::read();
  sources.start = now();
  if (!health.kernel_sampled) return sources;

  if (!kernel.visible())
    add_note(health, concat("kernel frames have no names: ", why_no_kernel_addresses()));
  if (!config.vmlinux.empty()) open_kernel_file(config.vmlinux, kernel, sources);
  if (config.bpf != BpfMode::off) open_bpf_sources(config, table, kernel, parent, sources);
  return sources;
}

}  // namespace sideband::detail
