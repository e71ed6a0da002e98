#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sideband/detail/perf/thread_events.hpp"

namespace sideband::detail {

struct PerfSamplerOptions {
  SampleClock clock;
  std::uint64_t register_mask = 0;
  std::uint64_t stack_bytes = 0;
  std::size_t max_events = 0;  ///< Each takes a descriptor.
};

/// Opens events that sample the CPU time of every thread of this process, and report its mappings
/// and threads. With a BPF `filter` that keeps this process's samples, they are on whole CPUs.
inline Result<ThreadEvents> open_cpu_events(const PerfSamplerOptions& options,
                                            Descriptor filter = {}) {
  perf_event_attr attr = clock_event(options.clock);
  ask_for_user_stack(attr, options.register_mask, options.stack_bytes);
  attr.mmap = 1;
  attr.mmap2 = 1;
  // A ring holds about a tenth of a second of a busy CPU.
  const auto samples =
      static_cast<std::size_t>(std::chrono::milliseconds{100} / options.clock.period);
  RingSize size = ring_size_for(std::max<std::size_t>(samples, 32), options.stack_bytes);
  size.wake_at_half = size.wanted >= samples * options.stack_bytes;
  const bool whole_cpus = static_cast<bool>(filter);
  auto events = ThreadEvents::open(
      {attr, size, options.max_events, whole_cpus, std::move(filter), whole_cpus});
  if (!events) return explain_open_failure(events.error(), paranoid_level());
  return events;
}

}  // namespace sideband::detail
