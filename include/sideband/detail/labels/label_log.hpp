#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

// Samples are read late, so a thread's present labels say nothing about them. Threads therefore log
// their changes, with times, in chunks from a fixed pool.

/// Tells a label from all others, also in a copy on another thread.
enum class LabelToken : std::uint64_t { left_out = 0, unlogged = ~std::uint64_t{0} };

/// A thread's labels are a string of entries, outermost first: a key, a value, and this.
struct [[gnu::packed]] LabelTrailer {
  LabelToken token;
  std::uint16_t key_size;
  std::uint16_t value_size;

  [[nodiscard]] std::size_t entry_size() const noexcept {
    return sizeof *this + key_size + value_size;
  }
};

inline constexpr std::size_t kMaxLabelsBytes = 2048;
inline constexpr std::size_t kMaxLabelKeyLength = 128;
inline constexpr std::size_t kMaxLabelValueLength = 512;

/// In place of a value that is past a limit, or was lost.
inline constexpr std::string_view kOverflowValue = "[overflow]";
inline constexpr std::string_view kUnknownValue = "[unknown]";

/// The trailer of the last entry; empty if `entries` does not end in a whole one.
inline std::optional<LabelTrailer> last_label(Bytes entries) noexcept {
  if (entries.size() < sizeof(LabelTrailer)) return std::nullopt;
  const auto trailer = load<LabelTrailer>(entries, entries.size() - sizeof(LabelTrailer));
  return trailer.entry_size() <= entries.size() ? std::optional{trailer} : std::nullopt;
}

/// From `time` on, the labels are the first `kept` bytes of the previous ones, and the `added`
/// bytes that follow this.
struct [[gnu::packed]] LabelChange {
  static constexpr std::uint16_t kUnknown = 0xFFFF;   ///< For `kept`: changes are being lost.
  static constexpr std::uint16_t kOverflow = 0xFFFE;  ///< For `kept`: the labels are too many.

  std::int64_t time;
  std::uint16_t kept;
  std::uint16_t added;
};

/// One thread's changes. The first keeps nothing, so a chunk can be read alone.
struct LabelChunk {
  std::atomic<std::uint32_t> used;  ///< Stored after the changes that it covers.
  TaskId thread;
  std::atomic<std::int64_t> until;  ///< When its thread left it; 0 while it has not.
  std::array<char, 4080> changes;
};

/// It lives in memory that starts as zeros, and is zeros again in a forked child.
struct LabelPool {
  static constexpr std::size_t kChunks = 4096;
  /// A thread leaves a chunk only for the next, so some must always be able to come free.
  static constexpr std::uint32_t kMaxHolders = 3072;

  std::atomic<std::uint32_t> epoch;    ///< Differs from the parent process's.
  std::atomic<std::uint32_t> holders;  ///< Living threads that have a chunk.
  std::atomic<bool> active;
  std::atomic<bool> tsc_is_reliable;  ///< For `TscClock`.
  std::atomic<std::uint64_t> lost_changes;
  std::array<std::atomic<std::uint64_t>, kChunks / 64> taken;
  alignas(4096) std::array<LabelChunk, kChunks> chunks;

  /// The lowest free chunk, so that the others' pages are never touched; null if there is none.
  LabelChunk* take() noexcept {
    for (std::size_t word = 0; word < taken.size(); ++word) {
      for (std::uint64_t bits = taken[word].load(std::memory_order_relaxed); ~bits != 0;) {
        const auto bit = static_cast<unsigned>(std::countr_one(bits));
        bits = taken[word].fetch_or(std::uint64_t{1} << bit);
        if ((bits >> bit & 1U) == 0) return &chunks[word * 64 + bit];
      }
    }
    return nullptr;
  }

  /// The same for a thread that has none yet.
  LabelChunk* take_first() noexcept {
    LabelChunk* const chunk = holders.fetch_add(1) < kMaxHolders ? take() : nullptr;
    if (chunk == nullptr) holders.fetch_sub(1);
    return chunk;
  }

  /// Calls `visit(index)` for the chunks that hold a change.
  template <class Visit>
  void for_each_written(Visit visit) {
    for (std::size_t word = 0; word < taken.size(); ++word) {
      for (std::uint64_t bits = taken[word].load(); bits != 0; bits &= bits - 1) {
        const std::size_t index = word * 64 + static_cast<std::size_t>(std::countr_zero(bits));
        if (chunks[index].used.load(std::memory_order_acquire) != 0) visit(index);
      }
    }
  }

  void give_back(std::size_t index) noexcept {
    chunks[index].used.store(0);
    chunks[index].until.store(0);
    taken[index / 64].fetch_and(~(std::uint64_t{1} << index % 64));
  }
};

}  // namespace sideband::detail
