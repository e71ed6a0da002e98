#pragma once

#include <cmath>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "sideband/detail/capture/call_writer.hpp"
#include "sideband/detail/os/hook_thread.hpp"
#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/sources/heap/live_blocks.hpp"
#include "sideband/detail/sources/heap/live_mappings.hpp"

namespace sideband::detail {

/// Picks allocations, on the application's threads. Each thread counts bytes down from a random
/// number, so a block is picked by its size, and stands for all those that had the same chance.
class AllocationSampler {
 public:
  /// For a new tree.
  static Result<void> prepare(Sharing sharing) {
    if (state().own == nullptr) {
      auto memory = MappedMemory::sparse(sizeof(Own), Sharing::none);
      if (!memory) return memory.error();
      ::madvise(memory->data(), memory->size(), MADV_WIPEONFORK);
      state().own = reinterpret_cast<Own*>(memory->data());
      memory->abandon();
    } else {
      ::madvise(state().own, sizeof(Own), MADV_DONTNEED);
    }
    return LiveCells::reset(sharing);
  }

  /// Call it once every `free` is wrapped.
  static void start(std::uint64_t mean) noexcept {
    state().mean.store(static_cast<std::uint32_t>(mean));
    HookThread::own().reseed();
  }

  static void stop() noexcept { state().mean.store(0); }
  static std::uint64_t mean() noexcept { return state().mean.load(); }  ///< 0 if it is off.

  /// Returns true if a block of this size is surely not picked. Otherwise call `count` for it.
  [[gnu::always_inline]] static bool passes(HookThread& thread, std::uint64_t size) noexcept {
    if (size >= thread.bytes_left) [[unlikely]]
      return false;
    thread.bytes_left -= size;
    return true;
  }

  /// `block` is null if the allocation has failed.
  [[gnu::always_inline]] static void count(const void* block, std::uint64_t size,
                                           const void* returns_to) noexcept {
    if (block != nullptr && !passes(HookThread::own(), size))
      sample(HookThread::number(block), size, returns_to, /*is_mapping=*/false);
  }

  /// Call it before the block is freed, since another thread may get its address at once.
  [[gnu::always_inline]] static void forget(const void* block) noexcept {
    if (may_have(block)) [[unlikely]]
      remove(block);
  }

  [[gnu::always_inline]] static bool may_have(const void* block) noexcept {
    return state().own->blocks.may_have(HookThread::number(block));
  }

  static void count_mapping(const void* start, std::uint64_t size,
                            const void* returns_to) noexcept {
    if (!passes(HookThread::own(), whole_pages(size)))
      sample(HookThread::number(start), whole_pages(size), returns_to, /*is_mapping=*/true);
  }

  /// Returns whether any of the range was sampled.
  static bool forget_mapping(const void* start, std::uint64_t size) noexcept {
    Own& own = *state().own;
    return own.mappings.remove(HookThread::number(start),
                               HookThread::number(start) + whole_pages(size), own.blocks);
  }

 private:
  struct Own {
    LiveBlocks blocks;
    LiveMappings mappings;
    std::atomic<Instant> paid_until;  ///< Each sample moves it on.
  };

  struct State {
    Own* own;
    std::atomic<std::uint32_t> mean;
  };

  static constexpr Nanos kUsualGap = std::chrono::milliseconds{5};
  static constexpr double kBurst = 1000;  ///< Samples that may come faster than that.

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  [[gnu::noinline]] static void remove(const void* block) noexcept {
    state().own->blocks.remove(HookThread::number(block));
  }

  /// Draws the next countdown. Returns the mean with which the block was picked, or 0 if it was
  /// not.
  static double renew_countdown(HookThread& thread, std::uint64_t size) noexcept {
    constexpr std::uint64_t kBetweenLooks = std::uint64_t{1} << 20U;
    const std::uint32_t mean = thread.is_silent ? 0 : state().mean.load(std::memory_order_relaxed);
    const std::uint32_t earlier = std::exchange(thread.mean, mean);
    if (mean == 0) {
      thread.bytes_left = thread.is_silent ? 0 : kBetweenLooks;
      return 0;
    }
    const auto draw = [&] {
      thread.bytes_left = static_cast<std::uint64_t>(-std::log(thread.draw()) * mean) + 1;
    };
    if (earlier == 0) {
      draw();
      if (passes(thread, size)) return 0;
    }
    draw();
    return earlier != 0 ? earlier : mean;
  }

  /// The chance of keeping a picked block, when there are `excess` samples too many. Large ones go
  /// last.
  static double chance_to_keep(double excess, double size_in_means) noexcept {
    constexpr double kPerHalving = 64;
    return std::min(
        std::max(size_in_means, 1.0) * std::exp2(-std::clamp(excess / kPerHalving, 0.0, 20.0)),
        1.0);
  }

  [[gnu::noinline]] static void sample(std::uint64_t address, std::uint64_t size,
                                       const void* returns_to, bool is_mapping) noexcept {
    HookThread& thread = HookThread::own();
    const double mean = renew_countdown(thread, size);
    if (mean == 0 || size == 0) return;

    // A process that allocates very fast, or an agent that falls behind, gets fewer and heavier
    // samples.
    Own& own = *state().own;
    const Instant time = now();
    const Instant paid_until = std::max(own.paid_until.load(std::memory_order_relaxed), time);
    const double means = static_cast<double>(size) / mean;
    const double by_rate =
        chance_to_keep(static_cast<double>((paid_until - time) / kUsualGap) - kBurst, means);
    if (thread.draw() > by_rate) return;
    const CallWriter writer{PoolRecord::Kind::allocation};
    if (!writer) return;
    const double by_room = chance_to_keep(
        static_cast<double>(writer.backlog()) - 0.375 * TreeMemory::kCallSlots, means);
    if (thread.draw() > by_room) return;
    own.paid_until.store(paid_until + kUsualGap, std::memory_order_relaxed);

    const double blocks = 1 / (-std::expm1(-means) * by_rate * by_room);
    const std::uint64_t name = is_mapping ? own.mappings.next_name() : address;
    const bool has_room = !is_mapping || own.mappings.add(address, address + size, name, size);
    const auto ticket = (has_room ? own.blocks.add(name) : std::nullopt)
                            .value_or(LiveBlocks::Ticket{0, LiveCells::kCount});
    if (!writer.write({HookThread::number(returns_to), thread.round(blocks),
                       thread.round(blocks * static_cast<double>(size)), ticket.key, ticket.cell},
                      time))
      own.blocks.remove(name);
  }
};

}  // namespace sideband::detail
