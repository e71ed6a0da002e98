#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "sideband/detail/os/hook_thread.hpp"
#include "sideband/detail/os/mapping.hpp"

namespace sideband::detail {

/// Which sampled blocks of a tree's processes are still allocated. Each has a cell in shared
/// memory, which `free` clears. So a free needs no record, and cannot be lost.
///
/// A cell has the block's key, and how much of the block is left. Keys differ from process to
/// process.
class LiveCells {
 public:
  static constexpr std::uint32_t kCount = 1U << 17U;
  static constexpr std::uint64_t kWhole = 0xFFFF;  ///< Also the mask of what is left.

  /// Makes empty cells for a new tree. They are never unmapped.
  static Result<void> reset(Sharing sharing) {
    constexpr std::size_t kBytes = kCount * sizeof(Cell);
    void* const start = ::mmap(cells(), kBytes, PROT_READ | PROT_WRITE,
                               static_cast<int>(sharing) | MAP_ANONYMOUS | MAP_NORESERVE |
                                   (cells() != nullptr ? MAP_FIXED : 0),
                               -1, 0);
    if (start == MAP_FAILED) return system_error("mmap", errno);
    if (cells() == nullptr) cells() = static_cast<Cell*>(start);
    return {};
  }

  static void clear() noexcept {
    for (Cell& cell : std::span{cells(), kCount}) {
      if (cell.load(std::memory_order_relaxed) != 0) cell.store(0);
    }
  }

  static bool exist() noexcept { return cells() != nullptr; }

  /// Empty if the cells near its place are all taken.
  static std::optional<std::uint32_t> add(std::uint64_t key) noexcept {
    for (std::uint32_t cell = first_for(key); cell < first_for(key) + kNear; ++cell) {
      if (std::uint64_t none = 0; cells()[cell].compare_exchange_strong(none, key | kWhole))
        return cell;
    }
    return std::nullopt;
  }

  /// `left` is out of `kWhole`, and 0 frees the cell. Returns whether the key has one.
  static bool shrink(std::uint64_t key, std::uint64_t left) noexcept {
    for (std::uint32_t cell = first_for(key); cell < first_for(key) + kNear; ++cell) {
      if ((cells()[cell].load(std::memory_order_relaxed) & ~kWhole) != key) continue;
      cells()[cell].store(left == 0 ? 0 : key | left, std::memory_order_relaxed);
      return true;
    }
    return false;
  }

  /// The part of a block that is still allocated, from 0 to 1. `cell` may be any number.
  static double part_left(std::uint32_t cell, std::uint64_t key) noexcept {
    const std::uint64_t value = cell < kCount ? cells()[cell].load(std::memory_order_relaxed) : 0;
    return (value & ~kWhole) == key ? static_cast<double>(value & kWhole) / kWhole : 0;
  }

 private:
  using Cell = std::atomic<std::uint64_t>;
  static constexpr std::uint32_t kNear = 16;

  static std::uint32_t first_for(std::uint64_t key) noexcept {
    return static_cast<std::uint32_t>(key >> 40U) % (kCount / kNear) * kNear;
  }

  static Cell*& cells() noexcept {
    static constinit Cell* start = nullptr;
    return start;
  }
};

/// One process's sampled blocks. It starts as zeros, and does again in a forked child: what the
/// child inherits stays its parent's.
class LiveBlocks {
 public:
  struct Ticket {
    std::uint64_t key;
    std::uint32_t cell;
  };

  /// Empty if there is no room.
  std::optional<Ticket> add(std::uint64_t address) noexcept {
    if (std::uint64_t none = 0; salt_.load() == 0)
      salt_.compare_exchange_strong(none,
                                    static_cast<std::uint64_t>(HookThread::own().draw() * 0x1p63));
    remove(address);  // Its last block may have been freed unseen.
    const auto cell = LiveCells::add(key_of(address));
    if (!cell) return std::nullopt;
    change_mark(address, 1);
    return Ticket{key_of(address), *cell};
  }

  /// True for a few blocks that were not sampled too.
  [[nodiscard]] bool may_have(std::uint64_t address) const noexcept {
    return marks_[mark_of(address)].load(std::memory_order_relaxed) != 0;
  }

  void remove(std::uint64_t address) noexcept {
    if (may_have(address) && LiveCells::shrink(key_of(address), 0)) change_mark(address, -1);
  }

  /// `left` is above 0, and at most 1.
  void shrink(std::uint64_t address, double left) const noexcept {
    LiveCells::shrink(
        key_of(address),
        std::max<std::uint64_t>(static_cast<std::uint64_t>(left * LiveCells::kWhole), 1));
  }

 private:
  static constexpr std::uint64_t kSpread = 0x9E3779B97F4A7C15U;

  /// The blocks of one page share a cache line.
  static std::size_t mark_of(std::uint64_t address) noexcept {
    return ((address >> 12U) * kSpread >> 48U) ^ (address >> 6U & 63U);
  }

  [[nodiscard]] std::uint64_t key_of(std::uint64_t address) const noexcept {
    const std::uint64_t mixed = (address ^ salt_.load(std::memory_order_relaxed)) * kSpread;
    return ((mixed ^ mixed >> 32U) * kSpread & ~LiveCells::kWhole) | (LiveCells::kWhole + 1);
  }

  /// A count that has reached its most stays there.
  void change_mark(std::uint64_t address, int change) noexcept {
    std::atomic<std::uint8_t>& mark = marks_[mark_of(address)];
    for (std::uint8_t count = mark.load();
         count != UINT8_MAX &&
         !mark.compare_exchange_weak(count, static_cast<std::uint8_t>(count + change));) {
    }
  }

  std::array<std::atomic<std::uint8_t>, 65536> marks_;  ///< How many blocks have each hash.
  std::atomic<std::uint64_t> salt_;
};

}  // namespace sideband::detail
