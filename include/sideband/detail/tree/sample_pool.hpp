#pragma once

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// The start of a slot. Its data follows.
struct PoolRecord {
  enum class Kind : std::uint32_t {
    sample,  ///< A thread's state when its timer fired. The data is its stack.
    /// The thread unblocks the signal only during a wait such as `ppoll`, and this interrupted one.
    /// The stack is then not where the CPU time was spent.
    deferred_sample,
    mappings,  ///< The data is the executable lines of the process's `maps`.
  };

  Kind kind;
  TaskId process;
  TaskId thread;
  std::uint32_t periods;  ///< More than one where the kernel's tick is longer than the period.
  std::int64_t nanos;
  std::int64_t cpu_nanos;  ///< By the thread's exact clock.
  std::uint64_t size;
  std::array<char, 16> name;
  mcontext_t context;
};

/// Fixed slots in which the processes of a tree leave records for the agent. Any of them may write
/// anything to the memory at any time, so its layout is known only from this object.
class SamplePool {
 public:
  static constexpr std::size_t kMaxSlots = 2048;
  static constexpr std::size_t kMaxUsers = 4;

  static Result<SamplePool> create(std::size_t slots, std::size_t data_bytes, Sharing sharing) {
    slots = std::min(slots, kMaxSlots);
    data_bytes = (data_bytes + 63) / 64 * 64;
    auto memory = MappedMemory::sparse(size_of(slots, data_bytes), sharing);
    if (!memory) return memory.error();
    return SamplePool{std::move(*memory), slots, data_bytes};
  }

  [[nodiscard]] std::size_t slots() const noexcept { return slots_; }
  [[nodiscard]] std::span<char> memory() const noexcept {
    return {memory_.data(), size_of(slots_, data_bytes_)};
  }

  /// Calls `fill(record, data)` for a free slot, and returns its number. The lowest is taken, so
  /// that the others' pages are never touched. It is async-signal-safe.
  template <class Fill>
  std::optional<std::size_t> write(TaskId process, Fill fill) const noexcept {
    const std::uint32_t filling = raw(process) << 1U;
    for (std::size_t index = 0; index < slots_; ++index) {
      std::atomic<std::uint32_t>& state = head().states[index];
      std::uint32_t expected = 0;
      if (state.load() != 0 || !state.compare_exchange_strong(expected, filling)) continue;
      auto& record = *reinterpret_cast<PoolRecord*>(slot(index));
      record.process = process;
      record.nanos = now().time_since_epoch().count();
      fill(record, std::span{slot(index) + kRecordBytes, data_bytes_});
      expected = filling;
      state.compare_exchange_strong(expected, kReady);
      return index;
    }
    ++head().lost;
    return std::nullopt;
  }

  /// Calls `take(record, data)` for the finished slots in the order of their times, and frees those
  /// for which it returns true. The record is a copy, and the data lies within its slot.
  template <class Take>
  void read(Take take) const {
    std::vector<std::pair<std::int64_t, std::size_t>> finished;
    for (std::size_t index = 0; index < slots_; ++index) {
      if (head().states[index].load() == kReady)
        finished.emplace_back(
            load<std::int64_t>({slot(index), kRecordBytes}, offsetof(PoolRecord, nanos)), index);
    }
    std::sort(finished.begin(), finished.end());
    for (const auto& [time, index] : finished) {
      const auto record = load<PoolRecord>({slot(index), sizeof(PoolRecord)});
      const Bytes data{slot(index) + kRecordBytes, std::min(record.size, data_bytes_)};
      if (take(record, data)) head().states[index].store(0);
    }
  }

  /// Frees the slots that were being filled at the previous call too, since their writers have been
  /// killed or stopped.
  void free_abandoned() {
    filling_.resize(slots_);
    for (std::size_t index = 0; index < slots_; ++index) {
      std::uint32_t state = head().states[index].load();
      if (std::exchange(filling_[index], state) != state || state == 0 || state == kReady) continue;
      head().states[index].compare_exchange_strong(state, 0);
      filling_[index] = 0;
    }
  }

  /// How many records found no free slot, since the last call.
  [[nodiscard]] std::uint32_t take_lost() const noexcept { return head().lost.exchange(0); }

  /// Which user has each pool of the tree, plus one. Only the first pool's list is used.
  [[nodiscard]] std::array<std::atomic<std::uint32_t>, kMaxUsers>& users() const noexcept {
    return head().users;
  }

  /// From now on this process can neither read nor reach what the others write.
  void hide() const noexcept { memory_.replace(Sharing::none); }

 private:
  static constexpr std::uint32_t kReady = 1;
  static constexpr std::size_t kRecordBytes = (sizeof(PoolRecord) + 63) / 64 * 64;

  struct alignas(64) Head {
    std::atomic<std::uint32_t> lost;
    std::array<std::atomic<std::uint32_t>, kMaxUsers> users;
    /// 0 for a free slot, `kReady`, or twice the pid of the process that is filling it.
    std::array<std::atomic<std::uint32_t>, kMaxSlots> states;
  };

  SamplePool(MappedMemory memory, std::size_t slots, std::size_t data_bytes) noexcept
      : memory_{std::move(memory)}, slots_{slots}, data_bytes_{data_bytes} {}

  static std::size_t size_of(std::size_t slots, std::size_t data_bytes) noexcept {
    return sizeof(Head) + slots * (kRecordBytes + data_bytes);
  }

  [[nodiscard]] Head& head() const noexcept { return *reinterpret_cast<Head*>(memory_.data()); }
  [[nodiscard]] char* slot(std::size_t index) const noexcept {
    return memory_.data() + size_of(index, data_bytes_);
  }

  MappedMemory memory_;
  std::size_t slots_;
  std::size_t data_bytes_;
  std::vector<std::uint32_t> filling_;
};

}  // namespace sideband::detail
