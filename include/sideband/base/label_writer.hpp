#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "sideband/base/label_log.hpp"
#include "sideband/os/threads.hpp"

namespace sideband::detail {

/// One thread's labels, and its end of the log. It takes no lock and never waits.
class LabelWriter {
 public:
  explicit LabelWriter(LabelPool& pool) noexcept : pool_{&pool} {}
  LabelWriter(const LabelWriter&) = delete;
  LabelWriter& operator=(const LabelWriter&) = delete;
  ~LabelWriter() {
    if (chunk_ != nullptr && epoch_ == pool_->epoch.load()) chunk_->until.store(present());
  }

  /// Returns what `pop` takes.
  const void* push(const void* owner, std::string_view key, std::string_view value) noexcept {
    if (value.size() > kLongestLabelText) value = kOverflowValue;
    const LabelTrailer trailer{owner, static_cast<std::uint16_t>(key.size()),
                               static_cast<std::uint16_t>(value.size())};
    const std::size_t before = size_;
    const bool fits =
        key.size() <= kLongestLabelKey && size_ + trailer.entry_size() <= entries_.size();
    if (fits) {
      for (const Bytes piece : {key, value, bytes_of(trailer)})
        size_ += piece.copy(entries_.data() + size_, piece.size());
    } else {
      ++left_out_;
    }
    log(before);
    return fits ? owner : nullptr;
  }

  /// The label need not be the innermost, or be there at all.
  void pop(const void* pushed) noexcept {
    if (pushed == nullptr) {
      left_out_ -= left_out_ != 0 ? 1 : 0;
      return log(size_);
    }
    for (std::size_t end = size_; const auto trailer = last_label({entries_.data(), end});) {
      const std::size_t start = end - trailer->entry_size();
      if (trailer->owner == pushed) {
        if (end != size_) std::memmove(entries_.data() + start, entries_.data() + end, size_ - end);
        size_ -= end - start;
        return log(start);
      }
      end = start;
    }
  }

  std::size_t read(char* into, std::size_t room) const noexcept {
    const std::size_t size = size_ + left_out_ == 0 ? 0 : sizeof left_out_ + size_;
    if (size == 0 || size > room) return size;
    std::memcpy(into, &left_out_, sizeof left_out_);
    std::memcpy(into + sizeof left_out_, entries_.data(), size_);
    return size;
  }

  void write(Bytes copy) noexcept {
    ByteReader reader{copy};
    left_out_ = reader.read<std::uint32_t>();
    size_ = reader.rest().copy(entries_.data(), entries_.size());
    log(0);
  }

  /// For a forked child, whose log is empty.
  void log_again() noexcept { log(0); }

 private:
  static std::int64_t present() noexcept { return now().time_since_epoch().count(); }

  /// The first `kept` bytes of the labels are as before.
  void log(std::size_t kept) noexcept {
    if (const std::uint32_t epoch = pool_->epoch.load(std::memory_order_relaxed); epoch != epoch_) {
      epoch_ = epoch;
      thread_ = own_thread();
      chunk_ = nullptr;
    }
    if (!pool_->active.load(std::memory_order_relaxed)) return lose_track();
    if (last_ != Logged::labels) kept = 0;

    // A chunk always has room to say that we have lost track.
    LabelChunk* const previous = chunk_;
    if (chunk_ == nullptr ||
        used_ + 2 * sizeof(LabelChange) + size_ - kept > chunk_->changes.size()) {
      LabelChunk* const next = pool_->take();
      if (next == nullptr) {
        ++pool_->lost_changes;
        return lose_track();
      }
      chunk_ = next;
      chunk_->thread = thread_;
      used_ = kept = 0;
    }
    last_ = left_out_ == 0 ? Logged::labels : Logged::overflow;
    const std::int64_t time = left_out_ == 0 ? append(static_cast<std::uint16_t>(kept),
                                                      {entries_.data() + kept, size_ - kept})
                                             : append(LabelChange::kOverflow, {});
    if (previous != nullptr && previous != chunk_)
      previous->until.store(time, std::memory_order_release);
  }

  void lose_track() noexcept {
    if (std::exchange(last_, Logged::unknown) != Logged::unknown && chunk_ != nullptr)
      append(LabelChange::kUnknown, {});
  }

  std::int64_t append(std::uint16_t kept, Bytes added) noexcept {
    const LabelChange change{present(), kept, static_cast<std::uint16_t>(added.size())};
    char* const end = chunk_->changes.data() + used_;
    std::memcpy(end, &change, sizeof change);
    used_ += sizeof change + added.copy(end + sizeof change, added.size());
    chunk_->used.store(static_cast<std::uint32_t>(used_), std::memory_order_release);
    return change.time;
  }

  enum class Logged : std::uint8_t { labels, overflow, unknown };

  LabelPool* pool_;
  LabelChunk* chunk_ = nullptr;
  std::size_t used_ = 0;
  std::size_t size_ = 0;
  std::uint32_t left_out_ = 0;  ///< Living labels that did not fit.
  std::uint32_t epoch_ = 0;
  TaskId thread_{};
  Logged last_ = Logged::unknown;
  std::array<char, kLongestLabels> entries_{};
};

}  // namespace sideband::detail
