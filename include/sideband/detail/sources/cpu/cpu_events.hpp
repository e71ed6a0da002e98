#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "sideband/detail/perf/thread_events.hpp"

namespace sideband::detail {

struct CpuEventOptions {
  SampleClock clock;
  std::uint64_t register_mask = 0;
  std::uint64_t stack_bytes = 0;
  std::size_t max_events = 0;  ///< Each takes a descriptor.
  bool with_kernel = false;
  bool follows_children = false;
  std::vector<Cpu> cpus = online_cpus();
  bool beside_bpf_rings = false;
  bool follows_programs = false;
  bool with_frame_pointers = false;

  /// A ring holds about a tenth of a second of a busy CPU.
  [[nodiscard]] RingSize ring_size() const {
    const auto samples = static_cast<std::size_t>(std::chrono::milliseconds{100} / clock.period);
    RingSize size = RingSize::for_stacks(std::max<std::size_t>(samples, 32), stack_bytes);
    size.wake_at_half = size.wanted >= samples * stack_bytes;
    size.limit_divisor = 3;
    if (beside_bpf_rings) size.others_need = RingSize::for_bpf_programs(online_cpus().size());
    return size;
  }
};

/// Opens the rings for events that sample CPU time, and report mappings and tasks.
inline Result<ThreadEvents> open_cpu_events(const CpuEventOptions& options) {
  perf_event_attr attr = clock_event(options.clock);
  ask_for_user_stack(attr, options.register_mask, options.stack_bytes);
  attr.exclude_callchain_user = options.with_frame_pointers ? 0 : 1;
  attr.mmap = 1;
  attr.mmap2 = 1;
  attr.exclude_kernel = attr.exclude_callchain_kernel = options.with_kernel ? 0 : 1;
  auto events = ThreadEvents::open({attr,
                                    options.ring_size(),
                                    options.cpus,
                                    options.max_events,
                                    options.follows_children,
                                    {},
                                    options.follows_programs});
  if (!events) return explain_open_failure(events.error(), paranoid_level());
  return events;
}

}  // namespace sideband::detail
