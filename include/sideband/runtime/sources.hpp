#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/base/health.hpp"
#include "sideband/base/settings.hpp"
#include "sideband/bpf/side_band.hpp"
#include "sideband/perf/host_sampler.hpp"
#include "sideband/perf/own_sampler.hpp"
#include "sideband/symbols/kernel_symbols.hpp"
#include "sideband/unwind/machine.hpp"

namespace sideband::detail {

/// The best set of perf events that the kernel grants, and an account of what it does not.
struct Sources {
  Nanos period{};
  ProcessCpu cpu_at_start;
  Instant start;
  OwnSampler own;
  std::unique_ptr<SideBand> side_band;  ///< Null if BPF programs are not tracked.
  std::optional<HostSampler> host;
  std::size_t most_modules = 0;
  /// The part of health that is the same in every batch.
  Health description;
};

/// Adds a note if programs can be heard of but not read.
inline void note_program_access(const KernelSymbols& kernel, Health& health) {
  if (const auto listed = ProgramReader::list(); !listed) {
    add_note(health, concat("BPF programs have no source lines, and those loaded before the agent "
                            "are not recognized (",
                            listed.error().message, "): grant CAP_SYS_ADMIN"));
  } else if (!kernel.visible()) {
    add_note(health,
             "BPF programs have no source lines, and those loaded before the agent are not "
             "recognized, because kernel addresses are hidden");
  }
}

inline void open_bpf_sources(BpfMode mode, const KernelSymbols& kernel, Sources& sources) {
  Health& health = sources.description;
  auto side_band = SideBand::open();
  if (!side_band) {
    const bool denied = is_denial(side_band.error());
    add_note(health, concat("BPF programs are not profiled (", side_band.error().message, ")",
                            denied ? ": grant CAP_PERFMON, or set SIDEBAND_BPF=off" : ""));
    return;
  }
  sources.side_band = std::move(*side_band);
  health.bpf = "self";
  note_program_access(kernel, health);
  if (mode == BpfMode::self) return;

  auto host = HostSampler::open(sources.period);
  if (!host) {
    add_note(health, concat("BPF programs are profiled only under this process's threads (",
                            host.error().message, ")"));
    return;
  }
  sources.host = std::move(*host);
  health.bpf = "host";
}

inline void note_own_limits(const OwnSampler& own, Health& health) {
  if (own.rings_shrunk()) {
    add_note(health, concat("perf rings were shrunk to ", std::to_string(own.ring_bytes() / 1024),
                            " KiB a CPU, so samples may be lost: raise RLIMIT_MEMLOCK"));
  }
  if (own.threads_missed() != 0) {
    add_note(health, concat(std::to_string(own.threads_missed()),
                            " threads, and those that they start, are not sampled: raise "
                            "RLIMIT_NOFILE, or start the agent before them"));
  }
}

inline Result<Sources> open_sources(const Config& config, DescriptorTable table,
                                    const KernelSymbols& kernel) {
  // Three rings for each CPU and a few files come first, then the threads' events. Modules share
  // the rest with their debug files.
  const std::size_t reserved = 3 * online_cpus().size() + 16;
  const std::size_t budget = std::max(descriptor_budget(table), reserved) - reserved;

  const Nanos period = Nanos{std::chrono::seconds{1}} / config.hz;
  auto own = OwnSampler::open({.period = period,
                               .register_mask = arch::kPerfRegisterMask,
                               .stack_bytes = config.stack_size,
                               .most_events = budget * 3 / 4});
  if (!own) return own.error();
  const std::size_t most_modules =
      std::min<std::size_t>((budget - own->event_count()) * 3 / 4, 4096);
  Sources sources{period, ProcessCpu::read(), now(), std::move(*own), {}, {}, most_modules, {}};

  Health& health = sources.description;
  health.sampler = "perf";
  health.event = "cpu-clock";
  health.bpf = "off";
  health.rate_asked = config.hz;
  health.kernel_sampled = sources.own.sees_kernel();
  note_own_limits(sources.own, health);
  const bool wants_bpf = config.bpf != BpfMode::off;
  if (!health.kernel_sampled) {
    add_note(health, concat("kernel time is missing", wants_bpf ? ", and so are BPF programs" : "",
                            ": only user code is sampled, because kernel.perf_event_paranoid is ",
                            paranoid_level(), "; run as root or grant CAP_PERFMON"));
    return sources;
  }
  if (!kernel.visible()) {
    add_note(health,
             "kernel frames have no names: grant CAP_SYSLOG, with kernel.kptr_restrict below 2");
  }
  if (wants_bpf) open_bpf_sources(config.bpf, kernel, sources);
  return sources;
}

}  // namespace sideband::detail
