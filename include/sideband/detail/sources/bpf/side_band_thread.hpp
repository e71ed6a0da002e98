#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/side_band.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/os/affinity.hpp"
#include "sideband/detail/os/poller.hpp"
#include "sideband/detail/os/thread.hpp"

namespace sideband::detail {

/// The thread that keeps a `SideBand` up to date. The destructor ends it.
///
/// Waking an idle CPU can take longer than a program lives. So once the thread has missed a
/// program, it pins itself to the CPU where programs are being loaded, until half a second passes
/// without a load.
class SideBandThread {
 public:
  SideBandThread(Control& control, DescriptorTable table, SideBand& side_band) noexcept
      : control_{&control}, table_{table}, side_band_{&side_band} {}
  SideBandThread(const SideBandThread&) = delete;
  SideBandThread& operator=(const SideBandThread&) = delete;
  ~SideBandThread() {
    finished_.store(true);
    if (wakeup_) wakeup_->signal();
  }

  /// With `reports_changes`, the output thread is woken when programs come or go.
  Result<void> start(bool reports_changes) {
    auto wakeup = Wakeup::create();
    if (!wakeup) return wakeup.error();
    wakeup_ = std::move(*wakeup);
    auto thread = Thread::start(
        "sideband-bpf",
        [this, reports_changes] { run_guarded(*control_, [&] { return run(reports_changes); }); },
        {.heap_kib = 512});
    if (!thread) return thread.error();
    thread_ = std::move(*thread);
    return {};
  }

  [[nodiscard]] SideBand& side_band() const noexcept { return *side_band_; }

  void add_cpu(Cpu cpu) {
    side_band_->add_cpu(cpu);
    wakeup_->signal();
  }

  /// Only the first change after `clear_changes` wakes the output thread.
  [[nodiscard]] bool has_changes() const noexcept { return changed_.load(); }
  void clear_changes() noexcept { changed_.store(false); }

 private:
  static constexpr Nanos kQuietTime = std::chrono::milliseconds{500};

  [[nodiscard]] Poller watch_rings() const {
    std::vector<int> fds;
    side_band_->rings().add_fds(fds);
    return Poller{*wakeup_, fds};
  }

  Result<void> run(bool reports_changes) {
    SideBand& side_band = *side_band_;
    Poller poller = watch_rings();
    CpuMeter meter{*control_};
    CpuPin pin;
    Instant last_load;
    Instant cache_read_at = now();

    // The first listing is long, so it runs at normal priority and does not delay the application.
    side_band.update();
    raise_thread_priority();
    for (;;) {
      if (reports_changes && !changed_.exchange(true)) control_->wake_output();
      meter.update();
      // In a shared table the application can close the wake-up, which then never comes.
      const bool timed =
          pin.pinned() || side_band.awaits_shared_cache() || table_ != DescriptorTable::own;
      if (!poller.wait(timed ? std::optional{kQuietTime} : std::nullopt) || finished_.load())
        return {};
      if (side_band.adopt_cpus()) poller = watch_rings();
      side_band.update();
      if (side_band.awaits_shared_cache() && now() - cache_read_at >= kQuietTime) {
        side_band.reread_shared_cache();
        cache_read_at = now();
      }
      const SideBand::Activity activity = side_band.take_activity();
      if (activity.last_load) last_load = now();
      if (activity.last_load && (activity.missed || pin.pinned())) pin.pin_to(*activity.last_load);
      if (now() - last_load >= kQuietTime) pin.release();
    }
  }

  Control* control_;
  DescriptorTable table_;
  SideBand* side_band_;
  std::optional<Wakeup> wakeup_;
  std::atomic<bool> finished_{false};
  std::atomic<bool> changed_{false};
  Thread thread_;
};

}  // namespace sideband::detail
