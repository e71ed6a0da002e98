#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "sideband/delivery/upload/backlog.hpp"
#include "sideband/delivery/upload/outbox.hpp"
#include "sideband/delivery/upload/spool.hpp"
#include "sideband/delivery/upload/upload_tally.hpp"
#include "sideband/os/random.hpp"

namespace sideband::detail {

/// Finds the next batch to upload: this process's own, from memory or else from its recordings, and
/// when there are none, those of ended processes. It keeps the spools' cursors. For one thread.
class BatchSupply {
 public:
  /// Without a `place` there is only memory. Orphans are first looked for within `interval`.
  BatchSupply(Outbox& outbox, UploadTally& tally, std::optional<Spool::Place> place,
              std::string writer, Nanos interval)
      : outbox_{&outbox},
        tally_{&tally},
        place_{std::move(place)},
        writer_{std::move(writer)},
        search_interval_{
            std::clamp<Nanos>(interval, std::chrono::milliseconds{500}, std::chrono::seconds{10})},
        search_at_{place_ ? now() + random_between({}, search_interval_) : Instant::max()} {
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
  std::optional<StoredBatch> next_own(const GiveUp& give_up) {
    auto batch = backlog_ ? from_memory_or_disk(give_up) : outbox_->pop();
    if (batch) next_ = batch->sequence + 1;
    return batch;
  }

  /// Gives the courier a batch, if there is one.
  void feed(Courier& courier, const GiveUp& give_up) {
    if (auto batch = next_own(give_up)) return courier.add(std::move(*batch), Origin::own);
    while (now() >= search_at_ && !give_up() && !feed_adopted(courier, give_up)) {
    }
  }

  /// Where the courier stands in this process's batches.
  [[nodiscard]] Cursor own_cursor(const Courier& courier) const {
    return courier.earliest(Origin::own).value_or(Cursor{next_});
  }

  /// Writes down how far the courier has come.
  void save(const Courier& courier) {
    keep_spool();
    if (spool_) spool_->advance(own_cursor(courier));
    if (orphan_) orphan_->spool.advance(courier.earliest(Origin::adopted).value_or(orphan_->next));
  }

  /// Call it last, once the outbox is closed.
  void finish(const Courier& courier) {
    save(courier);
    const std::uint64_t evicted = backlog_ ? outbox_->oldest().value_or(next_) - next_ : 0;
    const std::uint64_t left = courier.size(Origin::own) + evicted + outbox_->size();
    tally_->left(left, spool_.has_value());
    if (spool_ && left == 0) spool_->remove();
  }

 private:
  struct Orphan {
    Spool spool;
    Backlog backlog;
    Cursor next;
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

  std::optional<StoredBatch> from_memory_or_disk(const GiveUp& give_up) {
    for (;;) {
      if (auto batch = outbox_->pop(next_)) {
        backlog_->close();
        return batch;
      }
      const auto in_memory = outbox_->oldest();
      if (!in_memory) return std::nullopt;
      if (*in_memory == next_) continue;
      auto found = backlog_->from(next_, give_up);
      if (give_up()) return std::nullopt;
      const bool stored = found && *found && (*found)->sequence < *in_memory;
      const std::uint64_t resumed = stored ? (*found)->sequence : *in_memory;
      count_deleted(resumed - std::exchange(next_, resumed));
      if (stored) return std::move(*found);
      backlog_->close();
    }
  }

  /// False if the orphan in hand is done with, and there may be another.
  bool feed_adopted(Courier& courier, const GiveUp& give_up) {
    if (!orphan_) adopt();
    auto found =
        orphan_ ? orphan_->backlog.from(orphan_->next.sequence, give_up) : Error{"there is none"};
    if (found && *found) {
      const std::uint64_t sequence = (*found)->sequence;
      const Cursor from = std::exchange(orphan_->next, {sequence + 1});
      count_deleted(sequence - from.sequence);
      courier.add(std::move(**found), Origin::adopted,
                  sequence == from.sequence ? from.requests : 0);
      return true;
    }
    const bool in_transit = courier.earliest(Origin::adopted).has_value();
    const bool removed = found && !in_transit && orphan_->spool.remove();
    if (!in_transit) orphan_.reset();
    if (!removed) search_at_ = now() + search_interval_;
    return !removed;
  }

  void adopt() {
    auto spool = Spool::adopt(*place_);
    if (!spool) return;
    Backlog backlog{place_->dir, place_->service, spool->writer()};
    const Cursor next = spool->cursor();
    orphan_ = {std::move(*spool), std::move(backlog), next};
  }

  Outbox* outbox_;
  UploadTally* tally_;
  std::optional<Spool::Place> place_;
  std::string writer_;
  Nanos search_interval_;
  Instant search_at_;

  std::uint64_t next_ = 0;
  std::optional<Backlog> backlog_;
  std::optional<Spool> spool_;
  std::optional<Orphan> orphan_;
};

}  // namespace sideband::detail
