#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sideband/detail/perf/task_names.hpp"
#include "sideband/detail/perf/thread_events.hpp"

namespace sideband::detail {

struct PerfSamplerOptions {
  SampleClock clock;
  std::uint64_t register_mask = 0;
  std::uint64_t stack_bytes = 0;
  std::size_t max_events = 0;  ///< Each takes a descriptor.
};

/// Samples the CPU time of every thread of this process, and reports its mappings and threads.
class PerfSampler {
 public:
  /// With a filter that keeps this process's samples, the events are on whole CPUs.
  static Result<ThreadEvents> open_events(const PerfSamplerOptions& options,
                                          Descriptor filter = {}) {
    perf_event_attr attr = clock_event(options.clock);
    ask_for_user_stack(attr, options.register_mask, options.stack_bytes);
    attr.mmap = 1;
    attr.mmap2 = 1;
    // About a tenth of a second of a busy CPU.
    const auto samples =
        static_cast<std::size_t>(std::chrono::milliseconds{100} / options.clock.period);
    RingSize size = ring_size_for(std::max<std::size_t>(samples, 32), options.stack_bytes);
    size.roomy = size.wanted >= samples * options.stack_bytes;
    const bool whole_cpus = static_cast<bool>(filter);
    return ThreadEvents::open(
        {attr, size, options.max_events, whole_cpus, std::move(filter), whole_cpus});
  }

  static Result<PerfSampler> open(const PerfSamplerOptions& options, Descriptor filter = {}) {
    auto events = open_events(options, std::move(filter));
    if (!events) return explain_open_failure(events.error(), paranoid_level());
    return PerfSampler{std::move(*events)};
  }

  [[nodiscard]] ThreadEvents& events() noexcept { return events_; }
  [[nodiscard]] const ThreadEvents& events() const noexcept { return events_; }
  [[nodiscard]] TaskNames& names() noexcept { return names_; }

 private:
  explicit PerfSampler(ThreadEvents events) : events_{std::move(events)} {
    const auto threads = own_threads();
    if (!threads) return;
    for (const OwnThread& thread : *threads)
      names_.set(thread.id, read_line(concat(thread.folder, "/comm")));
  }

  ThreadEvents events_;
  TaskNames names_;
};

}  // namespace sideband::detail
