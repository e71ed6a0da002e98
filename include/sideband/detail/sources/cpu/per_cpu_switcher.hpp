#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/capture/capture_context.hpp"
#include "sideband/detail/os/seccomp.hpp"
#include "sideband/detail/sources/cpu/event_load.hpp"
#include "sideband/detail/sources/cpu/perf_sampler.hpp"

namespace sideband::detail {

/// Moves the sampling events from threads to whole CPUs once that costs the application less. It
/// tries at most once. For the capture thread.
class PerCpuSwitcher {
 public:
  explicit PerCpuSwitcher(const PerfSamplerOptions& options) : options_{options} {}

  /// Whether the process has too many threads for events on each already.
  static bool starts_on_cpus(const CaptureContext& context, const PerfSamplerOptions& options) {
    return may_switch(context, options) &&
           EventLoad::too_many(EventLoad::thread_count(), online_cpus().size(), options.max_events);
  }

  /// Begins to watch the load, if a switch is possible.
  void start(const CaptureContext& context, const ThreadEvents& events) {
    if (events.sees_kernel() && !events.on_whole_cpus() && may_switch(context, options_))
      load_.emplace();
  }

  void count_new_thread() noexcept { ++threads_started_; }

  /// If the time has come, opens the new events beside `events`, and returns true.
  bool prepare(CaptureContext& context, ThreadEvents& events) {
    if (!load_ || !load_->is_heavy(threads_started_, events.rings().members().size())) return false;
    load_.reset();
    auto filter =
        seccomp_.is_unchanged() ? load_process_filter() : Error{"a seccomp filter has been added"};
    auto opened = filter ? open_cpu_events(options_, std::move(*filter)) : filter.error();
    if (opened && opened->ring_bytes() >= events.ring_bytes()) {
      next_ = std::move(*opened);
      return true;
    }
    context.control.log().write(
        LogLevel::info,
        concat("events stay on threads, though whole CPUs would cost less: ",
               opened ? "too little locked memory is left" : opened.error().message));
    return false;
  }

  /// The old events have been read up to `time`, and the new ones count from there. So nothing is
  /// missed or counted twice.
  void apply(CaptureContext& context, ThreadEvents& events, Instant time) {
    next_->rings().drain(time, [](const Record& /*record*/, std::size_t /*ring*/) {});
    events = *std::exchange(next_, std::nullopt);
    context.description.arrangement = "cpus";
    context.control.log().write(LogLevel::info,
                                "sampling whole CPUs from now on, which costs this service less");
  }

 private:
  /// Not in a forked child, since each of a server's workers would then interrupt every CPU. Not
  /// with cycles, since the workers would run out of hardware counters.
  static bool may_switch(const CaptureContext& context, const PerfSamplerOptions& options) {
    return context.config.arrangement == Arrangement::automatic && options.clock.cycles == 0 &&
           !context.control.parent();
  }

  PerfSamplerOptions options_;
  SeccompState seccomp_;           ///< Under which the first events were opened.
  std::optional<EventLoad> load_;  ///< Empty once the arrangement is final.
  std::optional<ThreadEvents> next_;
  std::uint64_t threads_started_ = 0;
};

}  // namespace sideband::detail
