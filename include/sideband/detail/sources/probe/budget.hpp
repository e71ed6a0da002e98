#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "sideband/detail/bpf/assembler.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/fork_lock.hpp"
#include "sideband/detail/os/mapping.hpp"

namespace sideband::detail {

/// Limits a probe's CPU time. Its programs add the cost of each hit to an account, and refuse hits
/// once the allowance is spent. The agent renews the allowance over time. Until there is enough
/// again it detaches the probe, since even a refused hit costs a trap.
class ProbeBudget {
 public:
  /// In nanoseconds. It is a BPF map's value, mapped into our memory.
  struct Account {
    std::atomic<std::int64_t> spent;
    std::atomic<std::int64_t> allowed;
    std::atomic<std::int64_t> refused_at;  ///< 0 while hits are taken.
    std::atomic<std::uint64_t> lost;       ///< Hits that found no room in any ring.
  };

  // A program measures its own run time. These estimates cover what it cannot measure: the trap,
  // including an instruction that must be single-stepped, and the capture thread's work.
  static constexpr std::int32_t kTrapNanos = 7000;
  static constexpr std::int32_t kKernelTrapNanos = 1000;
  static constexpr std::int32_t kCaptureNanos = 4000;

  static Result<ProbeBudget> create(double share) {
    auto map =
        create_map(BPF_MAP_TYPE_ARRAY, "sideband_budget", sizeof(Account), 1, BPF_F_MMAPABLE);
    if (!map) return map.error();
    const KernelMappingLock lock;
    if (!lock) return system_error("mapping the probe's budget", EBUSY);
    auto memory = MappedMemory::shared(map->get(), page_size());
    if (!memory) return memory.error();
    ::madvise(memory->data(), page_size(), MADV_DONTFORK);
    return ProbeBudget{std::move(*map), std::move(*memory), share};
  }

  [[nodiscard]] const Descriptor& map() const noexcept { return map_; }

  /// Adds the allowance for the time since the last call. Returns whether the probe should be
  /// attached.
  bool update(Instant time) noexcept {
    Account& shared = account();
    const std::int64_t spent = shared.spent.load();
    const std::int64_t earned = allowance_for(time - std::exchange(updated_, time));
    busy_ = spent - std::exchange(spent_, spent) > earned;
    shared.allowed.store(
        std::min(shared.allowed.load() + earned, spent + allowance_for(kMaxSavedTime)));
    return shared.refused_at.load() == 0 ||
           (!attached_ && shared.allowed.load() - spent >= allowance_for(kSavedTimeToResume));
  }

  /// Whether the probe is spending faster than its allowance grows, and so needs another update
  /// soon.
  [[nodiscard]] bool busy() const noexcept { return busy_; }

  /// Call it once all sites are attached.
  void resume() noexcept {
    add_times_until(now());
    account().refused_at.store(0);
    attached_ = busy_ = true;
  }

  /// Call it before the sites are detached.
  void pause() noexcept {
    add_times_until(now());
    attached_ = false;
  }

  std::uint64_t take_lost() noexcept { return account().lost.exchange(0); }

  /// For how long hits were taken, and for how long not, since the last call.
  std::pair<Nanos, Nanos> take_times(Instant end) noexcept {
    add_times_until(end);
    return {std::exchange(covered_, {}), std::exchange(paused_, {})};
  }

 private:
  /// Unused allowance adds up for at most the first of these times. A paused probe resumes once it
  /// has saved the allowance for the second.
  static constexpr Nanos kMaxSavedTime = std::chrono::seconds{10};
  static constexpr Nanos kSavedTimeToResume = std::chrono::seconds{2};

  ProbeBudget(Descriptor map, MappedMemory memory, double share) noexcept
      : map_{std::move(map)}, memory_{std::move(memory)}, share_{share} {
    account().allowed.store(allowance_for(kMaxSavedTime));
    account().refused_at.store(1);
  }

  Account& account() noexcept { return *reinterpret_cast<Account*>(memory_.data()); }

  [[nodiscard]] std::int64_t allowance_for(Nanos time) const noexcept {
    return static_cast<std::int64_t>(share_ * static_cast<double>(time.count()));
  }

  void add_times_until(Instant time) noexcept {
    const Instant from = counted_.value_or(time);
    counted_ = time = std::max(time, from);
    const std::int64_t refused = account().refused_at.load();
    const Instant refused_from =
        refused == 0 ? time : std::clamp(Instant{Nanos{refused}}, from, time);
    covered_ += refused_from - from;
    paused_ += time - refused_from;
  }

  Descriptor map_;
  MappedMemory memory_;
  double share_;
  Instant updated_ = now();
  std::int64_t spent_ = 0;
  bool busy_ = false;
  bool attached_ = false;
  std::optional<Instant> counted_;
  Nanos covered_{};
  Nanos paused_{};
};

}  // namespace sideband::detail
