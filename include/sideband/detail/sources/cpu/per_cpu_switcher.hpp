#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/capture/record_dispatcher.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/sources/cpu/event_load.hpp"

namespace sideband::detail {

/// Moves the sampling events from threads to whole CPUs once that costs the service less. For the
/// capture thread.
class PerCpuSwitcher {
 public:
  PerCpuSwitcher(Control& control, Sources& sources, Collector& collector)
      : control_{&control}, sources_{&sources}, collector_{&collector} {
    if (sources.own && sources.own->events().sees_kernel() &&
        !sources.own->events().on_whole_cpus() &&
        may_choose_whole_cpus(control.config(), sources.clock, control.parent().has_value()))
      load_.emplace();
  }

  /// Returns whether the rings have changed. It is tried once. The new events take over at one
  /// instant, so nothing is counted twice.
  bool move_to_whole_cpus() {
    if (!load_) return false;
    ThreadEvents& events = sources_->own->events();
    if (!load_->is_heavy(collector_->threads_started(), events.rings().members().size()))
      return false;
    load_.reset();
    auto filter = sources_->seccomp.still_holds() ? load_process_filter()
                                                  : Error{"a seccomp filter has been added"};
    auto wide = filter ? PerfSampler::open_events(sources_->own_options, std::move(*filter))
                       : filter.error();
    if (!wide || wide->ring_bytes() < events.ring_bytes()) {
      control_->log().write(
          LogLevel::info, concat("events stay on threads, though whole CPUs would cost less: ",
                                 wide ? "too little locked memory is left" : wide.error().message));
      return false;
    }
    const Instant turn = now();
    collector_->collect(turn);
    wide->rings().drain(turn, [](const Record& /*record*/, std::size_t /*ring*/) {});
    events = std::move(*wide);
    sources_->description.arrangement = "cpus";
    control_->log().write(LogLevel::info,
                          "sampling whole CPUs from now on, which costs this service less");
    return true;
  }

 private:
  Control* control_;
  Sources* sources_;
  Collector* collector_;
  std::optional<EventLoad> load_;  ///< Empty once the arrangement is settled.
};

}  // namespace sideband::detail
