#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <vector>

#include "sideband/detail/bpf/side_band.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/os/affinity.hpp"
#include "sideband/detail/os/poller.hpp"
#include "sideband/detail/os/thread.hpp"

namespace sideband::detail {

struct SideBandLoop {
  const Wakeup& wakeup;
  const std::atomic<bool>& finished;
  DescriptorTable table;
  bool publishes;  ///< The output thread wants to hear of changes.
};

/// The side-band thread's loop.
///
/// Waking an idle CPU can take longer than a program lives. After a miss, the thread therefore
/// waits on the CPU where programs are being loaded, which is awake, until half a second passes
/// without one.
inline Result<void> follow_programs(Control& control, SideBand& side_band,
                                    const SideBandLoop& loop) {
  constexpr Nanos kQuiet = std::chrono::milliseconds{500};
  const auto watch_rings = [&] {
    std::vector<int> fds;
    side_band.rings().add_fds(fds);
    return Poller{loop.wakeup, fds};
  };
  Poller poller = watch_rings();
  CpuMeter meter{control};
  CpuPin tether;
  Instant last_load;
  Instant asked = now();
  side_band.update();  // The first listing is long, and must not get ahead of the host.
  raise_thread_priority();
  for (;;) {
    if (loop.publishes) control.announce_news();
    meter.update();
    // A wake-up that the host can close may never come.
    const bool timed =
        tether.tied() || side_band.awaits_shared_cache() || loop.table != DescriptorTable::own;
    if (!poller.wait(timed ? std::optional{kQuiet} : std::nullopt) || loop.finished.load())
      return {};
    if (side_band.adopt_cpus()) poller = watch_rings();
    side_band.update();
    if (side_band.awaits_shared_cache() && now() - asked >= kQuiet) {
      side_band.reread_shared_cache();
      asked = now();
    }

    const SideBand::Activity activity = side_band.take_activity();
    if (activity.last_load) last_load = now();
    if (activity.last_load && (activity.missed || tether.tied())) tether.tie(*activity.last_load);
    if (now() - last_load >= kQuiet) tether.release();
  }
}

}  // namespace sideband::detail
