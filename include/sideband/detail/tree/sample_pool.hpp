#pragma once

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/lazy_array.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/os/sanitizer.hpp"

namespace sideband::detail {

/// What a hook says of a sampled call.
struct CallDetails {
  std::uint64_t returns_to = 0;
  std::int64_t count = 0;     ///< How many calls it stands for.
  std::int64_t value = 0;     ///< And how many bytes or nanoseconds.
  std::uint64_t subject = 0;  ///< A block's key, or a lock's address.
  std::uint32_t cell = 0;     ///< Of the block.
  std::uint32_t is_estimate = 0;
  std::uint64_t acquired_in = 0;  ///< The call that took the lock, if its frame is gone.
  TaskId holder{};                ///< The thread that caused most of the wait, if one did.
  std::int64_t held_at_nanos = 0;
};

/// The start of a slot. Its data follows.
struct PoolRecord {
  enum class Kind : std::uint32_t {
    sample,  ///< A thread's state when its timer fired. The data is its stack.
    /// The thread unblocks the signal only during a wait such as `ppoll`, and this interrupted one.
    /// The stack is then not where the CPU time was spent.
    deferred_sample,
    mappings,  ///< The data is the executable lines of the process's `maps`.
    // A thread's state in a hook. These have pools of their own.
    allocation,
    lock_wait,
    lock_release,
  };

  Kind kind;
  TaskId process;
  TaskId thread;
  std::uint32_t periods;      ///< More than one where the kernel's tick is longer than the period.
  std::int64_t period_nanos;  ///< Of this process's timers.
  std::int64_t nanos;
  std::int64_t cpu_nanos;  ///< By the thread's exact clock.
  std::uint64_t size;
  std::array<char, 16> name;
  mcontext_t context;
  /// For `ThreadState::chain`.
  std::uint32_t chain_length;
  std::array<std::uint64_t, 64> chain;
  CallDetails call;
};

/// Fixed slots in which the processes of a tree leave records for the agent. Any of them may write
/// anything to the memory at any time, so its layout is known only from this object.
class SamplePool {
 public:
  static constexpr std::size_t kMaxSlots = 2048;
  static constexpr std::size_t kMaxUsers = 4;

  /// A few further slots are this large, for deep stacks.
  static constexpr std::size_t kLargeBytes = kMaxStackBytes;

  enum class Size : std::uint8_t { usual, large };

  static Result<SamplePool> create(std::size_t slots, std::size_t data_bytes, Sharing sharing) {
    slots = std::min(slots, kMaxSlots - kLargeSlots);
    data_bytes = (data_bytes + 63) / 64 * 64;
    auto usual = LazyArray::create(sizeof(Head), kRecordBytes + data_bytes, slots, sharing);
    auto large = usual ? LazyArray::create(1, kRecordBytes + kLargeBytes, kLargeSlots, sharing)
                       : usual.error();
    if (!large) return large.error();
    return SamplePool{std::move(*usual), std::move(*large), slots, data_bytes};
  }

  /// Whether the agent should be woken now that this slot is in use.
  [[nodiscard]] bool is_filling_up(std::size_t slot) const noexcept {
    const std::size_t place = slot < slots_ ? slot : slot - slots_;
    const std::size_t count = slot < slots_ ? slots_ : kLargeSlots / 2;
    return place == count / 4 || place == count / 2;
  }

  /// About how many of the usual slots are in use.
  [[nodiscard]] std::size_t backlog() const noexcept {
    constexpr std::size_t kStep = 16;
    std::size_t used = 0;
    while (used + kStep < slots_ &&
           head().states[used + kStep].load(std::memory_order_relaxed) != 0)
      used += kStep;
    return used;
  }

  /// The head, or a slot with its record. It is empty if that cannot be mapped.
  [[nodiscard]] std::span<char> memory(
      std::optional<std::size_t> index,
      LazyArray::User user = LazyArray::User::application) const noexcept {
    if (!index) return {usual_->head(), sizeof(Head)};
    char* const start =
        *index < slots_ ? usual_->item(*index, user) : large_->item(*index - slots_, user);
    if (start == nullptr) return {};
    return {start, kRecordBytes + (*index < slots_ ? data_bytes_ : kLargeBytes)};
  }

  /// Calls `fill(record, data)` for a free slot, and returns its number. The lowest is taken, so
  /// that the others are never mapped. If no large one is free, a usual one must do. It is
  /// async-signal-safe.
  template <class Fill>
  std::optional<std::size_t> write(TaskId process, Fill fill,
                                   Size size = Size::usual) const noexcept {
    const std::uint32_t filling = raw(process) << 1U;
    auto index = size == Size::large ? claim(slots_, slots_ + kLargeSlots, filling) : std::nullopt;
    if (!index) index = claim(0, slots_, filling);
    if (!index) {
      ++head().lost;
      return std::nullopt;
    }
    note_acquired_for_sanitizer(&head().states[*index]);
    const std::span<char> slot = memory(index);
    auto& record = *reinterpret_cast<PoolRecord*>(slot.data());
    record.process = process;
    record.nanos = now().time_since_epoch().count();
    fill(record, slot.subspan(kRecordBytes));
    note_release_for_sanitizer(&head().states[*index]);
    std::uint32_t expected = filling;
    head().states[*index].compare_exchange_strong(expected, kReady);
    return index;
  }

  /// Calls `take(record, data)` for the finished slots in the order of their times, and frees those
  /// for which it returns true. The record is a copy, and the data lies within its slot.
  template <class Take>
  void read(Take take) const {
    const auto bytes = [&](std::size_t index) {
      const std::span<char> slot = memory(index, LazyArray::User::agent);
      return Bytes{slot.data(), slot.size()};
    };
    std::vector<std::pair<std::int64_t, std::size_t>> finished;
    for (std::size_t index = 0; index < slots_ + kLargeSlots; ++index) {
      if (head().states[index].load() != kReady) continue;
      note_acquired_for_sanitizer(&head().states[index]);
      if (const Bytes slot = bytes(index); !slot.empty()) {
        finished.emplace_back(load<std::int64_t>(slot, offsetof(PoolRecord, nanos)), index);
      } else {
        ++head().lost;
        head().states[index].store(0);
      }
    }
    std::sort(finished.begin(), finished.end());
    for (const auto& [time, index] : finished) {
      const auto record = load<PoolRecord>(bytes(index));
      if (!take(record, bytes(index).substr(kRecordBytes, record.size))) continue;
      note_release_for_sanitizer(&head().states[index]);
      head().states[index].store(0);
    }
  }

  /// Frees the slots that were being filled at the previous call too, since their writers have been
  /// killed or stopped.
  void free_abandoned() {
    filling_.resize(slots_ + kLargeSlots);
    for (std::size_t index = 0; index < filling_.size(); ++index) {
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
  void hide() const noexcept {
    for (LazyArray* const slots : {usual_.get(), large_.get()}) slots->replace(Sharing::none);
  }

  void map_first(std::size_t bytes) const noexcept {
    for (LazyArray* const slots : {usual_.get(), large_.get()}) slots->map_first(bytes);
  }

 private:
  static constexpr std::size_t kLargeSlots = 32;
  static constexpr std::uint32_t kReady = 1;
  static constexpr std::size_t kRecordBytes = (sizeof(PoolRecord) + 63) / 64 * 64;

  struct alignas(64) Head {
    std::atomic<std::uint32_t> lost;
    std::array<std::atomic<std::uint32_t>, kMaxUsers> users;
    /// 0 for a free slot, `kReady`, or twice the pid of the process that is filling it.
    std::array<std::atomic<std::uint32_t>, kMaxSlots> states;
  };

  SamplePool(std::unique_ptr<LazyArray> usual, std::unique_ptr<LazyArray> large, std::size_t slots,
             std::size_t data_bytes) noexcept
      : usual_{std::move(usual)},
        large_{std::move(large)},
        slots_{slots},
        data_bytes_{data_bytes} {}

  [[nodiscard]] Head& head() const noexcept { return *reinterpret_cast<Head*>(usual_->head()); }

  [[nodiscard]] std::optional<std::size_t> claim(std::size_t first, std::size_t end,
                                                 std::uint32_t filling) const noexcept {
    for (std::size_t index = first; index < end; ++index) {
      std::atomic<std::uint32_t>& state = head().states[index];
      if (state.load() != 0) continue;
      if (memory(index).empty()) break;
      if (std::uint32_t none = 0; state.compare_exchange_strong(none, filling)) return index;
    }
    return std::nullopt;
  }

  std::unique_ptr<LazyArray> usual_;
  std::unique_ptr<LazyArray> large_;
  std::size_t slots_;
  std::size_t data_bytes_;
  std::vector<std::uint32_t> filling_;
};

}  // namespace sideband::detail
