#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/labels/label_log.hpp"

namespace sideband::detail {

/// A thread's labels at some time.
struct ThreadLabels {
  enum class State : std::uint8_t { known, unknown, overflow };

  State state = State::known;
  std::string entries;

  /// Calls `visit(key, value)`, innermost first.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Bytes rest = entries; const auto trailer = last_label(rest);) {
      const Bytes entry = rest.substr(rest.size() - trailer->entry_size());
      visit(entry.substr(0, trailer->key_size),
            entry.substr(trailer->key_size, trailer->value_size));
      rest.remove_suffix(entry.size());
    }
  }

  /// For an estimate, which belongs to a group of requests and not to one.
  [[nodiscard]] ThreadLabels without_ids() const {
    ThreadLabels kept{state, {}};
    for (Bytes rest = entries; const auto trailer = last_label(rest);) {
      const Bytes entry = rest.substr(rest.size() - trailer->entry_size());
      if (!is_trace_key(entry.substr(0, trailer->key_size))) kept.entries.insert(0, entry);
      rest.remove_suffix(entry.size());
    }
    return kept;
  }
};

/// Reads the label log for the agent. For one thread.
class LabelReader {
 public:
  /// Without a pool there are no labels.
  explicit LabelReader(LabelPool* pool) noexcept : pool_{pool} {}

  /// Makes `at` see the chunks that were taken since the last call.
  void catch_up() noexcept { indexed_ = false; }

  /// The labels that `thread` had at `time`, which must be before the last call of `catch_up` or
  /// `forget_before`. Valid until the next call.
  const ThreadLabels& at(TaskId thread, Instant time) {
    if (!std::exchange(indexed_, true)) build_index();
    const std::int64_t nanos = time.time_since_epoch().count();
    const auto after = std::partition_point(index_.begin(), index_.end(), [&](const Cursor& chunk) {
      return std::pair{chunk.thread, chunk.first} <= std::pair{thread, nanos};
    });
    if (after == index_.begin() || (after - 1)->thread != thread) return none_;
    Cursor& cursor = *(after - 1);
    const std::int64_t until = cursor.chunk->until.load(std::memory_order_acquire);
    if (until != 0 && until <= nanos) return none_;  // The thread has ended.
    cursor.move_to(nanos);
    return cursor.labels;
  }

  /// Calls `visit(process, thread, time, labels)` for each change up to `until` that it has not yet
  /// reported, in each thread's order.
  template <class Visit>
  void follow_changes(Instant until, Visit visit) {
    if (!std::exchange(indexed_, true)) build_index();
    auto earlier = std::exchange(followed_, {});
    for (const Cursor& start : index_) {
      auto known = earlier.extract(start.chunk);
      Cursor& cursor =
          known && known.mapped().first == start.first
              ? followed_.insert(std::move(known)).position->second
              : followed_.emplace(start.chunk, Cursor{start.thread, start.first, start.chunk})
                    .first->second;
      while (const auto time = cursor.step(until.time_since_epoch().count()))
        visit(cursor.chunk->process, cursor.thread,
              Instant{Nanos{std::max<std::int64_t>(*time, 0)}}, cursor.labels);
    }
  }

  /// Frees the chunks that their threads finished with before `time`.
  void forget_before(Instant time) {
    indexed_ = false;
    if (pool_ == nullptr) return;
    // The kernel may still be writing a sample from just before.
    const std::int64_t limit = (time - std::chrono::milliseconds{5}).time_since_epoch().count();
    const std::int64_t corrupt = (time + std::chrono::hours{1}).time_since_epoch().count();
    std::int64_t filled = 0;
    pool_->for_each_written([&](const LabelChunk& chunk) {
      const std::int64_t until = chunk.until.load(std::memory_order_acquire);
      if (until > forgotten_.time_since_epoch().count()) ++filled;
      return until == 0 || (until >= limit && until <= corrupt);
    });
    constexpr std::int64_t kChunksPerInterval = 256;
    const Nanos elapsed =
        std::min<Nanos>(time - std::exchange(forgotten_, time), std::chrono::seconds{1});
    const Nanos at_this_rate = filled == 0 ? kMaxInterval : elapsed * kChunksPerInterval / filled;
    // The interval at most doubles. After a short lull, a long sleep could let the pool run out.
    read_interval_ =
        std::clamp(std::min(at_this_rate, 2 * read_interval_), kMinInterval, kMaxInterval);
  }

  /// Ends the chunks of processes that are gone. They could not do that themselves.
  template <class IsAlive>
  void end_chunks_of_dead_processes(IsAlive is_alive) {
    if (pool_ == nullptr) return;
    std::int32_t living = 0;
    pool_->for_each_written([&](LabelChunk& chunk) {
      if (chunk.until.load() != 0) return true;
      if (is_alive(chunk.process)) {
        ++living;
      } else {
        chunk.until.store(now().time_since_epoch().count());
      }
      return true;
    });
    pool_->head().threads.store(living);
  }

  /// How soon the log should be read again: the time in which the threads fill a mebibyte at their
  /// present rate.
  [[nodiscard]] Nanos read_interval() const noexcept { return read_interval_; }

  std::uint64_t take_lost() noexcept {
    return pool_ != nullptr ? pool_->head().lost_changes.exchange(0) : 0;
  }

 private:
  static constexpr Nanos kMinInterval = std::chrono::milliseconds{2};
  static constexpr Nanos kMaxInterval = std::chrono::seconds{1};

  struct Cursor {
    TaskId thread;
    std::int64_t first;
    const LabelChunk* chunk;
    std::int64_t time = 0;
    std::size_t position = 0;
    ThreadLabels labels = {};

    void move_to(std::int64_t nanos) {
      if (nanos < std::exchange(time, nanos)) position = 0;
      while (step(nanos)) {
      }
    }

    /// Applies the next change, if there is one up to `nanos`, and returns its time.
    std::optional<std::int64_t> step(std::int64_t nanos) {
      const Bytes changes{chunk->changes.data(),
                          std::min<std::size_t>(chunk->used.load(std::memory_order_acquire),
                                                chunk->changes.size())};
      if (position + sizeof(LabelChange) > changes.size()) return std::nullopt;
      const auto change = load<LabelChange>(changes, position);
      if (change.time > nanos) return std::nullopt;
      const bool known = change.kept < LabelChange::kOverflow;
      labels.state = change.kept == LabelChange::kUnknown ? ThreadLabels::State::unknown
                                                          : ThreadLabels::State::overflow;
      if (known) labels.state = ThreadLabels::State::known;
      labels.entries.resize(known ? std::min<std::size_t>(change.kept, labels.entries.size()) : 0);
      labels.entries += changes.substr(position + sizeof change, change.added);
      position += sizeof change + change.added;
      return change.time;
    }
  };

  void build_index() {
    index_.clear();
    if (pool_ == nullptr) return;
    pool_->for_each_written([&](const LabelChunk& chunk) {
      index_.push_back({chunk.thread,
                        load<LabelChange>({chunk.changes.data(), sizeof(LabelChange)}).time,
                        &chunk});
      return true;
    });
    std::sort(index_.begin(), index_.end(), [](const Cursor& left, const Cursor& right) {
      return std::pair{left.thread, left.first} < std::pair{right.thread, right.first};
    });
  }

  LabelPool* pool_;
  std::vector<Cursor> index_;
  std::unordered_map<const LabelChunk*, Cursor> followed_;
  bool indexed_ = false;
  ThreadLabels none_;
  Instant forgotten_ = now();
  Nanos read_interval_ = std::chrono::milliseconds{20};
};

}  // namespace sideband::detail
