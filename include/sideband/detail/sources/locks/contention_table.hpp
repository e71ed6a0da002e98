#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// How long threads have waited for each contended lock, and how much of that is charged to
/// holders. It starts as zeros, and does again in a forked child. It takes no lock.
class ContentionTable {
 public:
  /// A holder that has kept others waiting.
  struct Holder {
    TaskId thread;
    Instant until;
    Nanos length;
  };

  /// What a holder has cost.
  struct Delay {
    Nanos total;
    std::int64_t waiters;
  };

  class Entry {
   public:
    void enter(Instant time) noexcept { waiting_ += 1 - (ticks(time) << kShift); }

    /// Returns how many others are still waiting.
    std::int64_t leave(Instant time) noexcept {
      return static_cast<std::int64_t>((waiting_ += (ticks(time) << kShift) - 1) & kCountMask);
    }

    /// Undoes `join`. After that, the entry may be another lock's.
    void let_go() noexcept { --owner_; }

    /// The waiting since the last call. Only a holder of the lock calls it.
    Delay take_delay(Instant time) noexcept {
      const std::uint64_t waiting = waiting_.load();
      const std::uint64_t waiters = waiting & kCountMask;
      const std::uint64_t waited = (waiting - waiters) + (waiters * ticks(time) << kShift);
      // A waiter may have begun just after `time`.
      const auto more =
          static_cast<std::int64_t>(waited - charged_.exchange(waited)) / (1 << kShift);
      return {Nanos{std::max<std::int64_t>(more, 0)}, static_cast<std::int64_t>(waiters)};
    }

    [[nodiscard]] Holder holder() const noexcept {
      return {thread_.load(), until_.load(), length_.load()};
    }

    /// It keeps the longest of the recent ones.
    void note_holder(const Holder& next) noexcept {
      if (next.length < length_.load() && next.until - until_.load() < length_.load()) return;
      thread_ = next.thread;
      until_ = next.until;
      length_ = next.length;
    }

    /// Takes the lock's unlocks off the slow path, unless a thread waits.
    void release_if_unused(const void* lock) noexcept {
      std::uint64_t unused = name_of(lock);
      owner_.compare_exchange_strong(unused, 0);
    }

   private:
    friend class ContentionTable;

    static std::uint64_t ticks(Instant time) noexcept {
      return static_cast<std::uint64_t>(time.time_since_epoch().count());
    }

    std::atomic<std::uint64_t> owner_;  ///< The lock's name, plus the number of its users.
    /// The number of waiters. Above it is the sum of all waits' ends, less that of their starts.
    std::atomic<std::uint64_t> waiting_;
    std::atomic<std::uint64_t> charged_;
    std::atomic<TaskId> thread_;
    std::atomic<Instant> until_;
    std::atomic<Nanos> length_;
  };

  /// For a waiter, which then calls `enter`, `leave` and `let_go`. Null if another lock has the
  /// place.
  Entry* join(const void* lock) noexcept {
    Entry& entry = entry_of(lock);
    for (std::uint64_t owner = entry.owner_.load();;) {
      const bool is_ours = (owner & ~kCountMask) == name_of(lock);
      if ((owner & kCountMask) == kCountMask || (!is_ours && (owner & kCountMask) != 0))
        return nullptr;
      if (!entry.owner_.compare_exchange_weak(owner, is_ours ? owner + 1 : name_of(lock) + 1))
        continue;
      if (!is_ours) entry.take_delay(now());
      if (!is_ours) entry.length_ = Nanos{};
      return &entry;
    }
  }

  /// Null unless a thread waits for the lock, or has given up since its last release.
  [[gnu::always_inline]] Entry* find(const void* lock) noexcept {
    Entry& entry = entry_of(lock);
    return (entry.owner_.load(std::memory_order_relaxed) & ~kCountMask) == name_of(lock) ? &entry
                                                                                         : nullptr;
  }

 private:
  static constexpr unsigned kShift = 16;
  static constexpr std::uint64_t kCountMask = (1U << kShift) - 1;

  static std::uint64_t name_of(const void* lock) noexcept {
    return reinterpret_cast<std::uintptr_t>(lock) << kShift;
  }

  Entry& entry_of(const void* lock) noexcept {
    return entries_[reinterpret_cast<std::uintptr_t>(lock) * 0x9E3779B97F4A7C15U >> 52U];
  }

  std::array<Entry, 4096> entries_;
};

}  // namespace sideband::detail
