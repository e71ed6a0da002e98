#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/core/health.hpp"
#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/os/condition.hpp"

namespace sideband::detail {

/// Hands batches from the output thread to the one that uploads. It keeps the newest 4 MiB, and
/// never makes the output thread wait.
class UploadQueue {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{4} << 20U;

  struct Entry {
    StoredBatch batch;
    /// The dropped uploads that this batch's health counts. If the batch is evicted, a later one
    /// has to count them.
    std::vector<ReasonCount> reports = {};
  };

  /// A flush that waits until the batches up to `sequence` are uploaded.
  struct Waiter {
    std::uint64_t sequence;
    std::function<void(Result<void>)> on_done;
  };

  /// What has happened since the last `await`.
  struct Events {
    std::vector<Waiter> waiters;
    bool closed = false;
  };

  /// Returns the entries that were evicted to make room.
  std::vector<Entry> push(Entry entry, std::optional<Waiter> waiter) {
    const std::lock_guard lock{mutex_};
    if (waiter) events_.waiters.push_back(std::move(*waiter));
    end_ = entry.batch.sequence + 1;
    bytes_ += entry.batch.weight();
    entries_.push_back(std::move(entry));
    std::vector<Entry> evicted;
    while (bytes_ > kMaxBytes && entries_.size() > 1) evicted.push_back(take_front());
    notify();
    return evicted;
  }

  /// Nothing more will be pushed.
  void close() {
    const std::lock_guard lock{mutex_};
    events_.closed = true;
    notify();
  }

  /// The number of the oldest batch.
  [[nodiscard]] std::optional<std::uint64_t> oldest() const {
    const std::lock_guard lock{mutex_};
    if (entries_.empty()) return std::nullopt;
    return entries_.front().batch.sequence;
  }

  /// The oldest batch, unless its number is above `max_sequence`.
  std::optional<StoredBatch> pop(std::uint64_t max_sequence = UINT64_MAX) {
    const std::lock_guard lock{mutex_};
    if (entries_.empty() || entries_.front().batch.sequence > max_sequence) return std::nullopt;
    return take_front().batch;
  }

  /// One more than the number of the last batch that was pushed.
  [[nodiscard]] std::uint64_t end() const {
    const std::lock_guard lock{mutex_};
    return end_;
  }

  [[nodiscard]] std::size_t size() const {
    const std::lock_guard lock{mutex_};
    return entries_.size();
  }

  /// Sleeps until `deadline`, unless something has happened since the last call.
  Events await(Instant deadline) {
    std::unique_lock lock{mutex_};
    changed_.wait(
        lock, [&] { return notified_; }, deadline);
    notified_ = false;
    return {std::exchange(events_.waiters, {}), events_.closed};
  }

 private:
  void notify() {
    notified_ = true;
    changed_.notify();
  }

  Entry take_front() {
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    bytes_ -= entry.batch.weight();
    return entry;
  }

  mutable std::mutex mutex_;
  Condition changed_;
  std::list<Entry> entries_;
  std::size_t bytes_ = 0;
  std::uint64_t end_ = 0;
  Events events_;
  bool notified_ = false;
};

}  // namespace sideband::detail
