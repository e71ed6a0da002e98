#pragma once

#include <chrono>
#include <memory>

#include "sideband/detail/sources/cpu/perf_source.hpp"
#include "sideband/detail/sources/cpu/timer_source.hpp"

namespace sideband::detail {

/// Opens the best sampler of CPU time that the settings and the kernel allow.
inline Result<std::unique_ptr<Source>> open_cpu_source(CaptureContext& context) {
  const Config& config = context.config;
  context.clock = {Nanos{std::chrono::seconds{1}} / config.hz};
  context.description.event = "cpu-clock";
  context.description.rate_asked = config.hz;

  auto source = config.sampler == SamplerMode::timer ? Error{"SIDEBAND_SAMPLER is timer"}
                                                     : PerfCpuSource::open(context);
  if (!source && config.sampler != SamplerMode::perf)
    source = TimerCpuSource::open(context, source.error());

  context.main_batch().batch().period = context.clock.period.count();
  // Above this rate a ring holds less than a tenth of a second.
  if (config.hz > 1280) context.needs_priority = true;
  // In a forked child the count begins at the fork, so its time without samples shows as a gap.
  if (!context.control.parent()) context.cpu_at_start = ProcessCpu::read();
  context.start = now();
  return source;
}

inline SourceFactory cpu_source(const Config& /*config*/) { return {1, &open_cpu_source}; }

}  // namespace sideband::detail
