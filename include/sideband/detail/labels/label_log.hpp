#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/lazy_array.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

// The agent reads a sample some time after it was taken, and by then the thread may have other
// labels. So each thread logs its label changes, with their times, in chunks from a fixed pool.

/// Identifies one label, even after it has been copied to another thread. The two named values are
/// for a label that did not fit, and for one whose thread has no writer.
enum class LabelToken : std::uint64_t { left_out = 0, unlogged = ~std::uint64_t{0} };

/// A thread's labels are a string of entries, outermost first. Each entry is a key, a value, and
/// this trailer.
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

/// One record of the log. From `time` on, the labels are the first `kept` bytes of the previous
/// labels, and then the `added` bytes that follow this record.
struct [[gnu::packed]] LabelChange {
  static constexpr std::uint16_t kUnknown = 0xFFFF;   ///< For `kept`: changes are being lost.
  static constexpr std::uint16_t kOverflow = 0xFFFE;  ///< For `kept`: the labels are too many.

  std::int64_t time;
  std::uint16_t kept;
  std::uint16_t added;
};

/// Consecutive changes of one thread. The first has `kept` 0, so a chunk can be read without the
/// one before it.
struct LabelChunk {
  std::atomic<std::uint32_t> used;  ///< Stored after the changes that it covers.
  TaskId thread;
  TaskId process;
  /// When its thread moved to another chunk or exited; 0 until then.
  std::atomic<std::int64_t> until;
  std::array<char, 4072> changes;
};

/// Whether a process may log. Its memory is zeroed in a child, however that was created.
struct LabelGate {
  std::atomic<std::uint32_t> epoch;  ///< Changes when the threads' chunks are no longer theirs.
  std::atomic<bool> active;
};

/// The chunks of all threads of a tree of processes. A child may write anything to its memory, so a
/// size or position is never taken from there unchecked.
class LabelPool {
 public:
  static constexpr std::size_t kChunks = 4096;
  /// A thread gives up a full chunk only once it has the next. If every chunk had a thread, none
  /// could ever be freed, so fewer threads than chunks may have one.
  static constexpr std::int32_t kMaxThreads = 3072;

  struct Head {
    std::atomic<std::int32_t> threads;  ///< Living threads that have a chunk.
    std::atomic<bool> tsc_is_reliable;  ///< For `TscClock`.
    std::atomic<std::uint64_t> lost_changes;
    std::array<std::atomic<std::uint64_t>, kChunks / 64> taken;
  };

  /// Null if memory has run out.
  static std::unique_ptr<LabelPool> create(Sharing sharing) {
    auto memory = LazyArray::create(sizeof(Head), sizeof(LabelChunk), kChunks, sharing);
    return std::unique_ptr<LabelPool>{memory ? new LabelPool{std::move(*memory)} : nullptr};
  }

  [[nodiscard]] LazyArray& memory() const noexcept { return *memory_; }
  [[nodiscard]] Head& head() const noexcept { return *reinterpret_cast<Head*>(memory_->head()); }

  /// The lowest free chunk, so that the others are never mapped; null if there is none.
  [[nodiscard]] LabelChunk* take() const noexcept {
    auto& taken = head().taken;
    for (std::size_t word = 0; word < taken.size(); ++word) {
      for (std::uint64_t bits = taken[word].load(std::memory_order_relaxed); ~bits != 0;) {
        const auto bit = static_cast<unsigned>(std::countr_one(bits));
        LabelChunk* const chunk = chunk_at(word * 64 + bit, LazyArray::User::application);
        if (chunk == nullptr) return nullptr;
        const std::uint64_t before = taken[word].fetch_or(std::uint64_t{1} << bit);
        if ((before >> bit & 1U) == 0) return chunk;
        bits |= before;
      }
    }
    return nullptr;
  }

  /// Like `take`, for a thread that has no chunk yet. Null past `kMaxThreads`.
  [[nodiscard]] LabelChunk* take_first() const noexcept {
    LabelChunk* const chunk = head().threads.fetch_add(1) < kMaxThreads ? take() : nullptr;
    if (chunk == nullptr) head().threads.fetch_sub(1);
    return chunk;
  }

  /// Calls `keep(chunk)` for the chunks that hold a change, and frees those for which it is false.
  template <class Keep>
  void for_each_written(Keep keep) const {
    auto& taken = head().taken;
    for (std::size_t word = 0; word < taken.size(); ++word) {
      for (std::uint64_t bits = taken[word].load(); bits != 0; bits &= bits - 1) {
        const auto bit = static_cast<unsigned>(std::countr_zero(bits));
        LabelChunk* const chunk = chunk_at(word * 64 + bit, LazyArray::User::agent);
        if (chunk == nullptr || chunk->used.load(std::memory_order_acquire) == 0 || keep(*chunk))
          continue;
        chunk->used.store(0);
        chunk->until.store(0);
        taken[word].fetch_and(~(std::uint64_t{1} << bit));
      }
    }
  }

 private:
  explicit LabelPool(std::unique_ptr<LazyArray> memory) noexcept : memory_{std::move(memory)} {}

  [[nodiscard]] LabelChunk* chunk_at(std::size_t index, LazyArray::User user) const noexcept {
    return reinterpret_cast<LabelChunk*>(memory_->item(index, user));
  }

  std::unique_ptr<LazyArray> memory_;
};

}  // namespace sideband::detail
