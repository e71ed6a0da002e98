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

/// `now()` for a thread that asks very often. For about 0.2 ms after a real reading it only adds
/// the advance of the time stamp counter, which needs no fence. It never goes back, and is within
/// 0.3 us of the real clock unless that abruptly changes its rate.
class TscClock {
 public:
  /// The kernel keeps time by the counter only while it is steady, and the same on all CPUs.
  static bool tsc_is_reliable() {
    return read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource") == "tsc";
  }

  /// Until `sound` is set, every reading is a real one.
  explicit TscClock(const std::atomic<bool>& sound) noexcept : sound_{&sound} {}

  Instant read() noexcept {
    const std::uint64_t ticks = anchored_ ? read_counter() - anchor_.ticks : kReach;
    const Instant time =
        ticks < kReach ? anchor_.time + Nanos{static_cast<std::int64_t>(ticks * scale_ >> 32U)}
                       : read_really();
    return last_ = std::max(last_, time);
  }

  /// Whether the next readings may be by the counter.
  [[nodiscard]] bool anchored() const noexcept { return anchored_; }

 private:
  static constexpr std::uint64_t kReach = std::uint64_t{1} << 19U;
  static constexpr std::uint64_t kMaxReadingTicks = 512;  ///< In ticks, as is the reach.
  static constexpr Nanos kMinWindow = std::chrono::milliseconds{10};
  static constexpr double kMaxDrift = 0.0005;

  struct Reading {
    std::uint64_t ticks = 0;
    Instant time = {};
  };

  static std::uint64_t read_counter() noexcept {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
  }

  [[gnu::noinline]] Instant read_really() noexcept {
    anchored_ = false;
    if (!sound_->load(std::memory_order_relaxed)) return now();
    const std::uint64_t before = read_counter();
    const Instant time = now();
    const std::uint64_t took = read_counter() - before;
    if (took == 0 || took > kMaxReadingTicks) return time;
    anchor_ = {before + took / 2, time};
    if (time - window_.time >= kMinWindow) end_window();
    anchored_ = scale_ != 0;
    return time;
  }

  /// A rate counts only if two windows in a row agree on it, which a suspend or a step in the
  /// clock's rate would upset.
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
  const std::atomic<bool>* sound_;
};

}  // namespace sideband::detail
