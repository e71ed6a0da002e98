#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/side_band.hpp"
#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/os/cpu_watch.hpp"
#include "sideband/detail/process/fork_safety.hpp"
#include "sideband/detail/sources/bpf/host_role.hpp"
#include "sideband/detail/sources/bpf/host_sampler.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"
#include "sideband/detail/sources/cpu/perf_sampler.hpp"
#include "sideband/detail/sources/cpu/timer_sampler.hpp"
#include "sideband/detail/sources/off_cpu/switch_sampler.hpp"
#include "sideband/detail/sources/probe/probe_set.hpp"
#include "sideband/detail/symbols/kernel_file.hpp"

namespace sideband::detail {

/// The best samplers that the kernel grants, and an account of what it does not.
struct Sources {
  SampleClock clock;
  CpuWatch cpus = {};
  SeccompState seccomp = {};  ///< Under which they were opened.
  ProcessCpu cpu_at_start = {};
  Instant start = {};
  /// One of these two samples the process.
  std::optional<PerfSampler> own = {};
  std::optional<TimerSampler> timers = {};
  PerfSamplerOptions own_options = {};
  std::optional<SwitchSampler> waits = {};  ///< Only with `own`, as are the probes.
  std::unique_ptr<ProbeSet> probes = {};
  std::size_t max_modules = 0;
  std::unique_ptr<KernelFile> kernel_file = {};
  /// The part of health that changes only with the host's role.
  Health description = {};

  std::unique_ptr<SideBand> side_band = {};  ///< Null if BPF programs are not tracked.
  bool reads_programs = false;               ///< In full, and so may publish them.
  std::optional<SharedCache> cache = {};
  Descriptor run_counters = {};       ///< Held while we have them switched on.
  std::optional<HostRole> role = {};  ///< Empty if this agent will never sample the host.
  std::optional<HostSampler> host = {};

  template <class Visit>
  void for_each_thread_events(Visit visit) {
    if (own) visit(own->events());
    if (waits && waits->stacks) visit(*waits->stacks);
    if (waits) visit(waits->switches);
  }

  /// Those that are read as one stream with the own sampler's.
  [[nodiscard]] std::vector<RingSet*> further_rings() {
    std::vector<RingSet*> rings;
    if (waits && waits->stacks) rings.push_back(&waits->stacks->rings());
    if (waits) rings.push_back(&waits->switches.rings());
    if (probes) probes->output().add_rings(rings);
    return rings;
  }

  /// Covers a CPU that has come online, as far as it can. The side band's thread must be woken.
  Result<void> add_cpu(Cpu cpu) {
    Result<void> outcome;
    const auto note = [&](Result<void> part) {
      if (outcome) outcome = std::move(part);
    };
    for_each_thread_events([&](ThreadEvents& events) { note(events.add_cpu(cpu)); });
    if (host) note(host->rings().renew(cpu));
    if (probes) note(probes->output().add_cpu(cpu));
    if (side_band) side_band->add_cpu(cpu);
    return outcome;
  }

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

}  // namespace sideband::detail
