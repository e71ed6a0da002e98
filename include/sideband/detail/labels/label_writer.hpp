#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "sideband/detail/labels/label_log.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/os/tsc_clock.hpp"
#include "sideband/detail/tree/membership.hpp"

namespace sideband::detail {

/// Holds one thread's labels, and logs their changes. It takes no lock and never waits.
class LabelWriter {
 public:
  LabelWriter(LabelPool& pool, const LabelGate& gate) noexcept : pool_{&pool}, gate_{&gate} {}
  LabelWriter(const LabelWriter&) = delete;
  LabelWriter& operator=(const LabelWriter&) = delete;
  ~LabelWriter() {
    if (chunk_ == nullptr || epoch_ != gate_->epoch.load()) return;
    chunk_->until.store(now_nanos());
    pool_->head().threads.fetch_sub(1);
  }

  /// Returns what `pop` takes.
  LabelToken push(std::string_view key, std::string_view value) noexcept {
    if (value.size() > kMaxLabelValueLength) value = kOverflowValue;
    const std::size_t start = size_;
    const std::size_t added = key.size() + value.size() + sizeof(LabelTrailer);
    if (key.size() > kMaxLabelKeyLength || start + added > entries_.size()) [[unlikely]] {
      ++left_out_;
      log(start);
      return LabelToken::left_out;
    }
    const LabelToken token{++last_token_};
    const auto write_entry = [&](char* into) {
      put_field(put_field(put_field(put(put(into, key), value), token),
                          static_cast<std::uint16_t>(key.size())),
                static_cast<std::uint16_t>(value.size()));
    };
    write_entry(entries_.data() + start);
    size_ = start + added;
    if (can_append(added)) [[likely]] {
      // Copying from `entries_` would stall on the stores just made.
      write_entry(next_change() + sizeof(LabelChange));
      publish(start, added);
    } else {
      log(start);
    }
    return token;
  }

  /// The label need not be the innermost, or be there at all.
  void pop(LabelToken pushed) noexcept {
    if (size_ >= sizeof(LabelTrailer) && can_append(0)) [[likely]] {
      const Bytes trailer{entries_.data() + size_ - sizeof(LabelTrailer), sizeof(LabelTrailer)};
      const std::size_t size = sizeof(LabelTrailer) +
                               load<std::uint16_t>(trailer, offsetof(LabelTrailer, key_size)) +
                               load<std::uint16_t>(trailer, offsetof(LabelTrailer, value_size));
      if (load<LabelToken>(trailer) == pushed && size <= size_) [[likely]] {
        size_ -= size;
        publish(size_, 0);
        return;
      }
    }
    pop_anywhere(pushed);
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
  void log_again() noexcept {
    if (size_ + left_out_ != 0 || epoch_ == gate_->epoch.load()) log(0);
  }

 private:
  // The fast paths write these field by field.
  static_assert(offsetof(LabelTrailer, key_size) == 8 && offsetof(LabelTrailer, value_size) == 10 &&
                sizeof(LabelTrailer) == 12);
  static_assert(offsetof(LabelChange, kept) == 8 && offsetof(LabelChange, added) == 10 &&
                sizeof(LabelChange) == 12);

  std::int64_t now_nanos() noexcept { return clock_.read().time_since_epoch().count(); }

  /// Copies `text`, and returns the end of the copy. Labels are so short that a general `memcpy`
  /// would cost more than reading the clock.
  static char* put(char* into, Bytes text) noexcept {
    const std::size_t size = text.size();
    if (size >= 8) {
      for (std::size_t at = 0; at < size - 8; at += 8) std::memcpy(into + at, text.data() + at, 8);
      std::memcpy(into + size - 8, text.data() + size - 8, 8);
    } else if (size >= 4) {
      std::memcpy(into, text.data(), 4);
      std::memcpy(into + size - 4, text.data() + size - 4, 4);
    } else if (size != 0) {
      into[0] = text[0];
      into[size / 2] = text[size / 2];
      into[size - 1] = text[size - 1];
    }
    return into + size;
  }

  template <class Field>
  static char* put_field(char* into, Field value) noexcept {
    std::memcpy(into, &value, sizeof value);
    return into + sizeof value;
  }

  /// Whether the fast path applies: the log is up to date, and the chunk has room for the change.
  [[nodiscard]] bool can_append(std::size_t added) const noexcept {
    return last_ == Logged::labels && left_out_ == 0 && has_room(added) &&
           gate_->epoch.load(std::memory_order_relaxed) == epoch_ &&
           gate_->active.load(std::memory_order_relaxed);
  }

  /// A chunk always keeps room for one more record, to say that later changes were lost.
  [[nodiscard]] bool has_room(std::size_t added) const noexcept {
    return chunk_ != nullptr && used_ + 2 * sizeof(LabelChange) + added <= chunk_->changes.size();
  }

  [[gnu::noinline]] void pop_anywhere(LabelToken pushed) noexcept {
    if (pushed == LabelToken::left_out) {
      left_out_ -= left_out_ != 0 ? 1 : 0;
      return log(size_);
    }
    for (std::size_t end = size_; const auto trailer = last_label({entries_.data(), end});) {
      const std::size_t start = end - trailer->entry_size();
      if (trailer->token == pushed) {
        std::memmove(entries_.data() + start, entries_.data() + end, size_ - end);
        size_ -= end - start;
        return log(start);
      }
      end = start;
    }
  }

  /// Logs the present labels, whose first `kept` bytes have not changed.
  [[gnu::noinline]] void log(std::size_t kept) noexcept {
    if (const std::uint32_t epoch = gate_->epoch.load(std::memory_order_relaxed); epoch != epoch_) {
      epoch_ = epoch;
      chunk_ = nullptr;
    }
    if (!gate_->active.load(std::memory_order_relaxed)) return log_unknown();
    if (last_ != Logged::labels) kept = 0;

    LabelChunk* const previous = chunk_;
    if (!has_room(size_ - kept)) {
      LabelChunk* const next = previous != nullptr ? pool_->take() : pool_->take_first();
      if (next == nullptr) {
        ++pool_->head().lost_changes;
        return log_unknown();
      }
      chunk_ = next;
      if (previous == nullptr) thread_ = Membership::thread();
      chunk_->thread = thread_;
      chunk_->process = Membership::process();
      used_ = kept = 0;
    }
    last_ = left_out_ == 0 ? Logged::labels : Logged::overflow;
    const std::int64_t time = left_out_ == 0 ? append(static_cast<std::uint16_t>(kept),
                                                      {entries_.data() + kept, size_ - kept})
                                             : append(LabelChange::kOverflow, {});
    if (previous != nullptr && previous != chunk_)
      previous->until.store(time, std::memory_order_release);
  }

  void log_unknown() noexcept {
    if (std::exchange(last_, Logged::unknown) != Logged::unknown && chunk_ != nullptr)
      append(LabelChange::kUnknown, {});
  }

  char* next_change() noexcept { return chunk_->changes.data() + used_; }

  std::int64_t append(std::uint16_t kept, Bytes added) noexcept {
    put(next_change() + sizeof(LabelChange), added);
    return publish(kept, added.size());
  }

  /// Completes the change whose added bytes are in place, and returns its time.
  std::int64_t publish(std::size_t kept, std::size_t added) noexcept {
    char* const change = next_change();
    put_field(put_field(change + sizeof(LabelChange::time), static_cast<std::uint16_t>(kept)),
              static_cast<std::uint16_t>(added));
    used_ += sizeof(LabelChange) + added;
    const std::int64_t time = now_nanos();
    put_field(change, time);
    chunk_->used.store(static_cast<std::uint32_t>(used_), std::memory_order_release);
    return time;
  }

  enum class Logged : std::uint8_t { labels, overflow, unknown };

  LabelPool* pool_;
  const LabelGate* gate_;
  LabelChunk* chunk_ = nullptr;
  std::size_t used_ = 0;
  std::size_t size_ = 0;
  std::uint32_t left_out_ = 0;  ///< Living labels that did not fit.
  std::uint32_t epoch_ = 0;
  TaskId thread_{};
  Logged last_ = Logged::unknown;
  std::uint64_t last_token_ = std::uint64_t{raw(own_thread())} << 40U;
  TscClock clock_{pool_->head().tsc_is_reliable};
  std::array<char, kMaxLabelsBytes> entries_{};
};

}  // namespace sideband::detail
