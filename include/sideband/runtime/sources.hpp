#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/base/health.hpp"
#include "sideband/base/settings.hpp"
#include "sideband/bpf/run_counters.hpp"
#include "sideband/bpf/side_band.hpp"
#include "sideband/delivery/shared_cache.hpp"
#include "sideband/os/cpu_watch.hpp"
#include "sideband/perf/cycles.hpp"
#include "sideband/perf/host_sampler.hpp"
#include "sideband/perf/own_sampler.hpp"
#include "sideband/perf/timer_sampler.hpp"
#include "sideband/runtime/host_role.hpp"
#include "sideband/runtime/obstacles.hpp"
#include "sideband/symbols/kernel_symbols.hpp"
#include "sideband/unwind/machine.hpp"

namespace sideband::detail {

/// The best samplers that the kernel grants, and an account of what it does not.
struct Sources {
  SampleClock clock;
  CpuWatch cpus = {};
  ProcessCpu cpu_at_start = {};
  Instant start = {};
  /// One of these two samples the process.
  std::optional<OwnSampler> own = {};
  std::optional<TimerSampler> timers = {};
  std::size_t most_modules = 0;
  /// The part of health that changes only with the host's role.
  Health description = {};

  std::unique_ptr<SideBand> side_band = {};  ///< Null if BPF programs are not tracked.
  bool reads_programs = false;               ///< In full, and so may publish them.
  std::optional<SharedCache> cache = {};
  Descriptor run_counters = {};       ///< Held while we have them switched on.
  std::optional<HostRole> role = {};  ///< Empty if this agent will never sample the host.
  std::optional<HostSampler> host = {};

  /// Starts or stops sampling the host. An agent that turns out unable to leaves the election.
  void sample_host(bool wanted) {
    host.reset();
    if (auto opened = wanted ? HostSampler::open(clock) : Error{}) {
      host = std::move(*opened);
    } else if (wanted) {
      role.reset();
      add_note(description, concat("BPF programs are profiled only under this process's threads (",
                                   opened.error().message, ")"));
    }
    description.bpf = host ? "host" : "self";
    description.host_sampler = role ? role->holder(host.has_value()) : "";
  }
};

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

inline void note_own_limits(const OwnSampler& own, Health& health) {
  if (own.rings_shrunk()) add_note(health, why_rings_shrunk(own.ring_bytes()));
  if (own.threads_missed() != 0) {
    add_note(health, concat(std::to_string(own.threads_missed()),
                            " threads, and those that they start, are not sampled: raise "
                            "RLIMIT_NOFILE, or start the agent before them"));
  }
}

/// Returns how many descriptors it took.
inline Result<std::size_t> open_perf_sampler(const Config& config, std::size_t most_events,
                                             Sources& sources) {
  const auto wanted =
      config.event == SampleEvent::cycles ? cycle_clock(sources.clock.period) : sources.clock;
  const SampleClock clock = wanted ? *wanted : sources.clock;
  auto own = OwnSampler::open({.clock = clock,
                               .register_mask = arch::kPerfRegisterMask,
                               .stack_bytes = config.stack_size,
                               .most_events = most_events});
  if (!own) return own.error();

  Health& health = sources.description;
  health.sampler = "perf";
  if (clock.cycles != 0) health.event = "cycles";
  if (!wanted) {
    add_note(health, concat("sampling with cpu-clock, because there is no cycle counter (",
                            wanted.error().message, ")"));
  }
  health.kernel_sampled = own->sees_kernel();
  note_own_limits(*own, health);
  if (!health.kernel_sampled) {
    add_note(health, concat("kernel time is missing",
                            config.bpf != BpfMode::off ? ", and so are BPF programs" : "",
                            ": only user code is sampled, because ", why_no_kernel_time()));
  }
  sources.clock = clock;
  return sources.own.emplace(std::move(*own)).event_count();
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
  // Three rings for each CPU and a few files come first, then the threads' events. Modules share
  // the rest with their debug files.
  const std::size_t reserved = 3 * online_cpus().size() + 24;
  const std::size_t budget = std::max(descriptor_budget(table), reserved) - reserved;

  Sources sources{{Nanos{std::chrono::seconds{1}} / config.hz}};
  Health& health = sources.description;
  health.event = "cpu-clock";
  health.bpf = "off";
  health.rate_asked = config.hz;
  const auto events = config.sampler == SamplerMode::timer
                          ? Error{"SIDEBAND_SAMPLER is timer"}
                          : open_perf_sampler(config, budget * 3 / 4, sources);
  if (!events && config.sampler == SamplerMode::perf) return events.error();
  if (const auto opened =
          events ? Result<void>{} : open_timer_sampler(config, events.error(), sources);
      !opened)
    return opened.error();
  sources.most_modules = std::min<std::size_t>((budget - (events ? *events : 0)) * 3 / 4, 4096);
  // What a child did before its agent began is CPU time without samples.
  if (!parent) sources.cpu_at_start = ProcessCpu::read();
  sources.start = now();
  if (!health.kernel_sampled) return sources;

  if (!kernel.visible())
    add_note(health, concat("kernel frames have no names: ", why_no_kernel_addresses()));
  if (config.bpf != BpfMode::off) open_bpf_sources(config, table, kernel, parent, sources);
  return sources;
}

}  // namespace sideband::detail
