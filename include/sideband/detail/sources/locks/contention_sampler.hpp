#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>

#include "sideband/detail/capture/call_writer.hpp"
#include "sideband/detail/os/hook_thread.hpp"
#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/sources/locks/contention_table.hpp"

namespace sideband::detail {

/// Times the waits for locks, on the application's threads, and records a fair share of them.
class ContentionSampler {
 public:
  using Site = HookThread::Site;

  /// After `HookThread::find_offset`.
  static Result<void> start() {
    if (state().table == nullptr) {
      auto memory = MappedMemory::sparse(sizeof(ContentionTable), Sharing::none);
      if (!memory) return memory.error();
      ::madvise(memory->data(), memory->size(), MADV_WIPEONFORK);
      state().table = reinterpret_cast<ContentionTable*>(memory->data());
      memory->abandon();
    }
    state().is_on.store(true);
    return {};
  }

  static void stop() noexcept { state().is_on.store(false); }
  static bool is_started() noexcept { return state().is_on.load(); }

  /// A function that ends by unlocking may leave no frame, so this keeps where it took the lock.
  [[gnu::always_inline]] static void note_acquired(const void* lock, Site site) noexcept {
    held(lock) = {lock, site, false};
  }

  [[gnu::always_inline]] static bool is_contended(const void* lock) noexcept {
    return state().table->find(lock) != nullptr;
  }

  /// For a thread that has got a lock which `is_contended`, without waiting.
  [[gnu::noinline]] static void note_overtaking(const void* lock, bool is_shared) noexcept {
    ContentionTable::Entry* const entry = state().table->find(lock);
    held(lock).joined_others = is_shared;
    if (!is_shared && entry != nullptr && is_on()) entry->take_delay(now());  // It was free.
  }

  /// Such a reader has kept nobody waiting, unless it is the last to leave.
  static bool has_joined_others(const void* lock) noexcept {
    return held(lock).lock == lock && held(lock).joined_others;
  }

  /// `block()` takes the lock, and returns 0 or an error.
  template <class Block>
  [[gnu::noinline]] static int wait(const void* lock, Site site, Block block) {
    if (!is_on()) return block();
    ContentionTable::Entry* const entry = state().table->join(lock);
    const Instant start = now();
    if (entry != nullptr) entry->enter(start);
    const int code = block();
    const Instant end = now();
    const auto holder = entry != nullptr ? entry->holder() : ContentionTable::Holder{};
    const std::int64_t queue = entry != nullptr ? entry->leave(end) : 0;

    CallDetails call{.returns_to = site.returns_to,
                     .subject = HookThread::number(lock),
                     .cell = entry == nullptr ? kNoEntry : 0};
    if (const Instant from = std::max(start, holder.until - holder.length);
        2 * (holder.until - from) > end - start) {
      call.holder = holder.thread;
      call.held_at_nanos = (holder.until - Nanos{1000}).time_since_epoch().count();
    }
    // This thread now has the lock, so it takes fewer samples the more others it would delay.
    record(PoolRecord::Kind::lock_wait, call, {end - start, 1}, end, kAlwaysKept * (1 + queue));
    if (entry == nullptr) return code;
    // The lock was free since its last release, and waking up is no holder's fault.
    if (code == 0 || code == EOWNERDEAD) entry->take_delay(now());
    entry->let_go();
    return code;
  }

  /// `unlock()` releases the lock, which `is_contended`, and returns 0 or an error.
  template <class Unlock>
  [[gnu::noinline]] static int release(const void* lock, Site site, Unlock unlock) {
    ContentionTable::Entry* const entry = state().table->find(lock);
    if (entry == nullptr || !is_on()) return unlock();
    const Instant time = now();
    ContentionTable::Delay delay = entry->take_delay(time);
    delay.waiters = std::max<std::int64_t>(delay.waiters, 1);
    const Nanos length = delay.total / delay.waiters;
    if (length >= kAlwaysKept / 10) entry->note_holder({Membership::thread(), time, length});
    entry->release_if_unused(lock);
    const int code = unlock();

    const HookThread::HeldLock& taken = held(lock);
    const bool frame_is_gone = taken.lock == lock && taken.site.frame < site.frame;
    if (code == 0)
      record(PoolRecord::Kind::lock_release,
             {.returns_to = site.returns_to,
              .subject = HookThread::number(lock),
              .acquired_in = frame_is_gone ? taken.site.returns_to : 0},
             delay, time);
    return code;
  }

  /// In `CallDetails::cell`: the table had no place for the lock, so its holder is not recorded.
  static constexpr std::uint32_t kNoEntry = 1;

 private:
  /// A shorter delay is kept by chance, and then stands for this much.
  static constexpr Nanos kAlwaysKept = std::chrono::milliseconds{1};

  struct State {
    ContentionTable* table;
    std::atomic<bool> is_on;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  static bool is_on() noexcept {
    return state().is_on.load(std::memory_order_relaxed) && !HookThread::own().is_silent;
  }

  static HookThread::HeldLock& held(const void* lock) noexcept {
    return HookThread::own().held[HookThread::number(lock) * 0x9E3779B97F4A7C15U >> 62U];
  }

  static void record(PoolRecord::Kind kind, CallDetails call, ContentionTable::Delay delay,
                     Instant time, Nanos always_kept = kAlwaysKept) noexcept {
    HookThread& thread = HookThread::own();
    const double chance = std::min(
        static_cast<double>(delay.total.count()) / static_cast<double>(always_kept.count()), 1.0);
    if (thread.draw() > chance) return;
    call.count = thread.round(static_cast<double>(delay.waiters) / chance);
    call.value = std::max(delay.total, always_kept).count();
    call.is_estimate = chance < 1 ? 1 : 0;
    if (const CallWriter writer{kind}; writer) static_cast<void>(writer.write(call, time));
  }
};

}  // namespace sideband::detail
