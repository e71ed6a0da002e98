#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/os/random.hpp"
#include "sideband/detail/sinks/upload/backlog.hpp"
#include "sideband/detail/sinks/upload/spool.hpp"
#include "sideband/detail/sinks/upload/upload_queue.hpp"
#include "sideband/detail/sinks/upload/upload_scheduler.hpp"
#include "sideband/detail/sinks/upload/upload_stats.hpp"

namespace sideband::detail {

/// Finds the next batch to upload: this process's own, from memory or else from its recordings, and
/// when there are none, those of ended processes. It keeps the spools up to date. For one thread.
class BatchSupply {
 public:
  /// Without a `place` there is only memory. Orphans are first looked for within `interval`.
  BatchSupply(UploadQueue& outbox, UploadStats& tally, std::optional<Spool::Place> place,
              std::string writer, Nanos interval)
      : outbox_{&outbox},
        tally_{&tally},
        place_{std::move(place)},
        writer_{std::move(writer)},
        search_interval_{
            std::clamp<Nanos>(interval, std::chrono::milliseconds{500}, std::chrono::seconds{10})},
        search_at_{place_ ? now() + random_between(search_interval_ / 2, search_interval_)
                          : Instant::max()} {
    if (place_) backlog_.emplace(place_->dir, place_->service, writer_);
    keep_spool();
  }

  /// When `feed` may have something even though the outbox has not.
  [[nodiscard]] Instant due() const noexcept { return search_at_; }

  /// Looks for orphans at the next chance.
  void hurry() noexcept {
    if (place_) search_at_ = now();
  }

  /// The next of this process's batches, if there is one.
  std::optional<StoredBatch> next_own(const ShouldStop& should_stop) {
    auto batch = backlog_ ? from_memory_or_disk(should_stop) : outbox_->pop();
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

  /// All of this process's batches before this one are done with.
  [[nodiscard]] std::uint64_t done_until(const UploadScheduler& scheduler) const {
    const std::vector<InTransit> begun = scheduler.in_transit(Origin::own);
    return begun.empty() ? next_ : begun.front().sequence;
  }

  /// Writes down how far the scheduler has come.
  void save(const UploadScheduler& scheduler) {
    keep_spool();
    if (spool_) spool_->advance({next_, outbox_->end(), scheduler.in_transit(Origin::own)});
    if (!orphan_) return;
    UploadProgress progress = orphan_->untaken;
    const std::vector<InTransit> taken = scheduler.in_transit(Origin::adopted);
    progress.in_transit.insert(progress.in_transit.begin(), taken.begin(), taken.end());
    orphan_->spool.advance(progress);
  }

  /// Call it last, once the outbox is closed.
  void finish(const UploadScheduler& scheduler) {
    save(scheduler);
    const std::uint64_t waiting = backlog_ ? outbox_->end() - next_ : outbox_->size();
    const std::uint64_t left = scheduler.in_transit(Origin::own).size() + waiting;
    tally_->left(left, spool_.has_value());
    if (spool_ && left == 0) spool_->remove();
  }

 private:
  static constexpr unsigned kMaxReadFailures = 30;

  struct Orphan {
    Spool spool;
    Backlog backlog;
    UploadProgress untaken;  ///< Without what the scheduler has.
  };

  /// A folder that cannot be written is the file sink's to report.
  void keep_spool() {
    if (!place_ || (spool_ && spool_->exists())) return;
    spool_.reset();
    if (auto spool = Spool::create(*place_, writer_)) spool_ = std::move(*spool);
  }

  void count_deleted(std::uint64_t batches) {
    tally_->dropped("deleted", batches,
                    "gone from SIDEBAND_DIR; a higher SIDEBAND_MAX_DISK outlasts a longer outage");
  }

  std::optional<StoredBatch> from_memory_or_disk(const ShouldStop& should_stop) {
    for (;;) {
      if (auto batch = outbox_->pop(next_)) {
        backlog_->close();
        return batch;
      }
      const auto in_memory = outbox_->oldest();
      if (!in_memory) return std::nullopt;
      if (*in_memory == next_) continue;
      auto found = backlog_->from(next_, should_stop);
      const int code = found.error().code;
      const bool passing = code == EMFILE || code == ENFILE || code == ENOMEM || code == EIO;
      read_failures_ = passing ? read_failures_ + 1 : 0;
      // The next batch brings another try.
      if (should_stop() || (passing && read_failures_ <= kMaxReadFailures)) return std::nullopt;
      const bool stored = found && *found && (*found)->sequence < *in_memory;
      const std::uint64_t resumed = stored ? (*found)->sequence : *in_memory;
      count_deleted(resumed - std::exchange(next_, resumed));
      if (stored) return std::move(*found);
      backlog_->close();
    }
  }

  /// Whether the orphan had another batch to give. An error means that it may have one later.
  Result<bool> feed_from(Orphan& orphan, UploadScheduler& scheduler,
                         const ShouldStop& should_stop) {
    UploadProgress& left = orphan.untaken;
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

  /// Sets when to come back, unless there may be more at once.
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
    auto spool = Spool::adopt(*place_, lost);
    count_deleted(lost);
    if (!spool) return;
    Backlog backlog{place_->dir, place_->service, spool->writer()};
    UploadProgress progress = spool->progress();
    orphan_ = {std::move(*spool), std::move(backlog), std::move(progress)};
  }

  UploadQueue* outbox_;
  UploadStats* tally_;
  std::optional<Spool::Place> place_;
  std::string writer_;
  Nanos search_interval_;
  Instant search_at_;

  std::uint64_t next_ = 0;
  unsigned read_failures_ = 0;
  std::optional<Backlog> backlog_;
  std::optional<Spool> spool_;
  std::optional<Orphan> orphan_;
};

}  // namespace sideband::detail
