#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <utility>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// A faster `now()` for a thread that asks very often. It reads the real clock about every 0.2 ms,
/// and keeps that reading as an anchor. In between it adds the advance of the time stamp counter,
/// which needs no fence. It never goes back, and is within 0.3 us of the real clock unless that
/// abruptly changes its rate.
class TscClock {
 public:
  /// The kernel uses the counter as its clock source only if it is steady and the same on all CPUs.
  static bool tsc_is_reliable() {
    return read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource") == "tsc";
  }

  /// While `reliable` is false, every reading comes from the real clock.
  explicit TscClock(const std::atomic<bool>& reliable) noexcept : reliable_{&reliable} {}

  Instant read() noexcept {
    const std::uint64_t ticks =
        anchored_ && is_allowed() ? read_counter() - anchor_.ticks : kMaxTicksFromAnchor;
    const Instant time =
        ticks < kMaxTicksFromAnchor
            ? anchor_.time + Nanos{static_cast<std::int64_t>(ticks * scale_ >> 32U)}
            : read_real_clock();
    return last_ = std::max(last_, time);
  }

  /// Whether the next readings may come from the counter.
  [[nodiscard]] bool anchored() const noexcept { return anchored_; }

 private:
  static constexpr std::uint64_t kMaxTicksFromAnchor = std::uint64_t{1} << 19U;
  /// A slower reading of the real clock is too imprecise to be an anchor.
  static constexpr std::uint64_t kMaxReadingTicks = 512;
  static constexpr Nanos kMinWindow = std::chrono::milliseconds{10};
  static constexpr double kMaxDrift = 0.0005;

  struct Reading {
    std::uint64_t ticks = 0;
    Instant time = {};
  };

  static bool is_allowed() noexcept { return !tsc_is_forbidden().load(std::memory_order_relaxed); }

  static std::uint64_t read_counter() noexcept {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
  }

  [[gnu::noinline]] Instant read_real_clock() noexcept {
    anchored_ = false;
    if (!reliable_->load(std::memory_order_relaxed) || !is_allowed()) return now();
    const std::uint64_t before = read_counter();
    const Instant time = now();
    const std::uint64_t took = read_counter() - before;
    if (took == 0 || took > kMaxReadingTicks) return time;
    anchor_ = {before + took / 2, time};
    if (time - window_.time >= kMinWindow) end_window();
    anchored_ = scale_ != 0;
    return time;
  }

  /// Measures the counter's rate. It is used only if two windows in a row agree, because a suspend
  /// or a change in the clock's rate spoils a window.
  void end_window() noexcept {
    const Reading start = std::exchange(window_, anchor_);
    const double rate = static_cast<double>((anchor_.time - start.time).count()) /
                        static_cast<double>(anchor_.ticks - start.ticks);
    const bool steady = std::abs(rate - std::exchange(rate_, rate)) < rate * kMaxDrift && rate < 2;
    scale_ = steady ? static_cast<std::uint64_t>(rate * 0x1p32) : 0;
  }

  bool anchored_ = false;
  Reading anchor_;
  std::uint64_t scale_ = 0;  ///< Nanoseconds in 2^32 ticks; 0 if unknown.
  Instant last_;
  Reading window_;
  double rate_ = 0;
  const std::atomic<bool>* reliable_;
};

}  // namespace sideband::detail
