#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/os/random.hpp"
#include "sideband/detail/sinks/upload/backlog_reader.hpp"
#include "sideband/detail/sinks/upload/spool.hpp"
#include "sideband/detail/sinks/upload/upload_queue.hpp"
#include "sideband/detail/sinks/upload/upload_scheduler.hpp"
#include "sideband/detail/sinks/upload/upload_stats.hpp"

namespace sideband::detail {

/// Finds the next batch to upload, and keeps the spools up to date. This process's own batches come
/// first, from the queue or, if they were evicted from it, from its recordings. When there are
/// none, it adopts the spools of processes that have ended. For one thread.
class PendingBatches {
 public:
  /// Without a `spool_key` nothing is on disk, and batches come from the queue alone. It looks for
  /// orphaned spools once an `interval`, but at least every 10 s and at most twice a second.
  PendingBatches(UploadQueue& queue, UploadStats& stats, std::optional<Spool::Key> spool_key,
                 std::string writer, Nanos interval)
      : queue_{&queue},
        stats_{&stats},
        spool_key_{std::move(spool_key)},
        writer_{std::move(writer)},
        search_interval_{
            std::clamp<Nanos>(interval, std::chrono::milliseconds{500}, std::chrono::seconds{10})},
        search_at_{spool_key_ ? now() + random_between(search_interval_ / 2, search_interval_)
                              : Instant::max()} {
    if (spool_key_) backlog_.emplace(spool_key_->dir, spool_key_->service, writer_);
    ensure_spool();
  }

  [[nodiscard]] bool has_spool() const noexcept { return spool_.has_value(); }

  /// When `feed` will next look for orphaned spools.
  [[nodiscard]] Instant due() const noexcept { return search_at_; }

  /// Makes the next `feed` look for orphaned spools.
  void search_now() noexcept {
    if (spool_key_) search_at_ = now();
  }

  /// The next of this process's batches, if there is one.
  std::optional<StoredBatch> next_own(const ShouldStop& should_stop) {
    auto batch = backlog_ ? from_memory_or_disk(should_stop) : queue_->pop();
    if (batch) next_ = batch->sequence + 1;
    return batch;
  }

  /// Gives the scheduler a batch, if there is one.
  void feed(UploadScheduler& scheduler, const ShouldStop& should_stop) {
    if (auto batch = next_own(should_stop)) return scheduler.add(std::move(*batch), Origin::own);
    if (scheduler.settings_refused() && now() >= search_at_) search_at_ = now() + search_interval_;
    const std::size_t before = scheduler.in_transit(Origin::adopted).size();
    while (now() >= search_at_ && !should_stop() &&
           scheduler.in_transit(Origin::adopted).size() == before) {
      feed_adopted(scheduler, should_stop);
    }
  }

  /// All of this process's batches before this one were delivered or dropped.
  [[nodiscard]] std::uint64_t first_unfinished(const UploadScheduler& scheduler) const {
    const std::vector<InTransit> started = scheduler.in_transit(Origin::own);
    return started.empty() ? next_ : started.front().sequence;
  }

  /// How many are left in the spool that it has adopted.
  [[nodiscard]] std::uint64_t adopted(const UploadScheduler& scheduler) const {
    return (orphan_ ? orphan_->remaining.unsent() : 0) +
           scheduler.in_transit(Origin::adopted).size();
  }

  /// Writes the scheduler's progress to the spools.
  void save(const UploadScheduler& scheduler) {
    ensure_spool();
    if (spool_) spool_->save({next_, queue_->end(), scheduler.in_transit(Origin::own)});
    if (!orphan_) return;
    UploadProgress progress = orphan_->remaining;
    const std::vector<InTransit> taken = scheduler.in_transit(Origin::adopted);
    progress.in_transit.insert(progress.in_transit.begin(), taken.begin(), taken.end());
    orphan_->spool.save(progress);
  }

  /// Call it last, once the queue is closed.
  void finish(const UploadScheduler& scheduler) {
    save(scheduler);
    const std::uint64_t waiting = backlog_ ? queue_->end() - next_ : queue_->size();
    const std::uint64_t left = scheduler.in_transit(Origin::own).size() + waiting;
    stats_->left_at_exit(left, spool_.has_value());
    if (spool_ && left == 0) spool_->remove();
  }

 private:
  static constexpr unsigned kMaxReadFailures = 30;

  struct Orphan {
    Spool spool;
    BacklogReader backlog;
    UploadProgress remaining;  ///< What has not been given to the scheduler yet.
  };

  /// Creates our spool if it is missing. A failure is not logged, since the file sink reports a
  /// folder that cannot be written.
  void ensure_spool() {
    if (!spool_key_ || (spool_ && spool_->exists())) return;
    spool_.reset();
    if (auto spool = Spool::create(*spool_key_, writer_)) spool_ = std::move(*spool);
  }

  void count_deleted(std::uint64_t batches) {
    stats_->dropped("deleted", batches,
                    "gone from SIDEBAND_DIR; a higher SIDEBAND_MAX_DISK outlasts a longer outage");
  }

  std::optional<StoredBatch> from_memory_or_disk(const ShouldStop& should_stop) {
    for (;;) {
      if (auto batch = queue_->pop(next_)) {
        backlog_->close();
        return batch;
      }
      const auto in_memory = queue_->oldest();
      if (!in_memory) return std::nullopt;
      if (*in_memory == next_) continue;
      auto found = backlog_->from(next_, should_stop);
      const int code = found.error().code;
      const bool temporary = code == EMFILE || code == ENFILE || code == ENOMEM || code == EIO;
      read_failures_ = temporary ? read_failures_ + 1 : 0;
      // Try again when the next batch arrives.
      if (should_stop() || (temporary && read_failures_ <= kMaxReadFailures)) return std::nullopt;
      const bool stored = found && *found && (*found)->sequence < *in_memory;
      const std::uint64_t resumed = stored ? (*found)->sequence : *in_memory;
      count_deleted(resumed - std::exchange(next_, resumed));
      if (stored) return std::move(*found);
      backlog_->close();
    }
  }

  /// Gives the scheduler the orphan's next batch. False if none is left; after an error, try later.
  Result<bool> feed_from(Orphan& orphan, UploadScheduler& scheduler,
                         const ShouldStop& should_stop) {
    UploadProgress& left = orphan.remaining;
    auto found = orphan.backlog.from(
        left.in_transit.empty() ? left.next : left.in_transit.front().sequence, should_stop);
    if (!found) return found.error();
    if (!*found) {
      count_deleted(left.unsent());
      left = {std::max(left.next, left.end), left.end};
      return false;
    }
    const std::uint64_t sequence = (*found)->sequence;
    count_deleted(std::erase_if(left.in_transit,
                                [&](const InTransit& at) { return at.sequence < sequence; }));
    if (sequence >= left.next) {
      count_deleted(sequence - std::exchange(left.next, sequence + 1));
      scheduler.add(std::move(**found), Origin::adopted);
    } else if (!left.in_transit.empty() && left.in_transit.front().sequence == sequence) {
      scheduler.add(std::move(**found), Origin::adopted, left.in_transit.front());
      left.in_transit.erase(left.in_transit.begin());
    }
    return true;
  }

  /// Makes one attempt to feed an adopted batch. Unless another attempt could succeed right away,
  /// it postpones the next search.
  void feed_adopted(UploadScheduler& scheduler, const ShouldStop& should_stop) {
    if (!orphan_) adopt();
    const Result<bool> more = orphan_ ? feed_from(*orphan_, scheduler, should_stop) : Error{};
    if (more && *more) return;
    const bool in_transit = !scheduler.in_transit(Origin::adopted).empty();
    const bool removed = more && !in_transit && orphan_->spool.remove();
    if (!in_transit) orphan_.reset();
    if (!removed) search_at_ = now() + search_interval_;
  }

  void adopt() {
    std::uint64_t lost = 0;
    auto spool = Spool::adopt(*spool_key_, lost);
    count_deleted(lost);
    if (!spool) return;
    BacklogReader backlog{spool_key_->dir, spool_key_->service, spool->writer()};
    UploadProgress progress = spool->progress();
    orphan_ = {std::move(*spool), std::move(backlog), std::move(progress)};
  }

  UploadQueue* queue_;
  UploadStats* stats_;
  std::optional<Spool::Key> spool_key_;
  std::string writer_;
  Nanos search_interval_;
  Instant search_at_;

  std::uint64_t next_ = 0;
  unsigned read_failures_ = 0;
  std::optional<BacklogReader> backlog_;
  std::optional<Spool> spool_;
  std::optional<Orphan> orphan_;
};

}  // namespace sideband::detail
