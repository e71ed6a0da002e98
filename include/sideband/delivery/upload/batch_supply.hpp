#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/delivery/upload/backlog.hpp"
#include "sideband/delivery/upload/courier.hpp"
#include "sideband/delivery/upload/outbox.hpp"
#include "sideband/delivery/upload/spool.hpp"
#include "sideband/delivery/upload/upload_tally.hpp"
#include "sideband/os/random.hpp"

namespace sideband::detail {

/// Finds the next batch to upload: this process's own, from memory or else from its recordings, and
/// when there are none, those of ended processes. It keeps the spools up to date. For one thread.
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
  std::optional<StoredBatch> next_own(const GiveUp& give_up) {
    auto batch = backlog_ ? from_memory_or_disk(give_up) : outbox_->pop();
    if (batch) next_ = batch->sequence + 1;
    return batch;
  }

  /// Gives the courier a batch, if there is one.
  void feed(Courier& courier, const GiveUp& give_up) {
    if (auto batch = next_own(give_up)) return courier.add(std::move(*batch), Origin::own);
    if (courier.settings_refused() && now() >= search_at_) search_at_ = now() + search_interval_;
    const std::size_t before = courier.in_transit(Origin::adopted).size();
    while (now() >= search_at_ && !give_up() &&
           courier.in_transit(Origin::adopted).size() == before) {
      feed_adopted(courier, give_up);
    }
  }

  /// All of this process's batches before this one are done with.
  [[nodiscard]] std::uint64_t done_until(const Courier& courier) const {
    const std::vector<InTransit> begun = courier.in_transit(Origin::own);
    return begun.empty() ? next_ : begun.front().sequence;
  }

  /// Writes down how far the courier has come.
  void save(const Courier& courier) {
    keep_spool();
    if (spool_) spool_->advance({next_, outbox_->end(), courier.in_transit(Origin::own)});
    if (!orphan_) return;
    UploadProgress progress = orphan_->untaken;
    const std::vector<InTransit> taken = courier.in_transit(Origin::adopted);
    progress.in_transit.insert(progress.in_transit.begin(), taken.begin(), taken.end());
    orphan_->spool.advance(progress);
  }

  /// Call it last, once the outbox is closed.
  void finish(const Courier& courier) {
    save(courier);
    const std::uint64_t waiting = backlog_ ? outbox_->end() - next_ : outbox_->size();
    const std::uint64_t left = courier.in_transit(Origin::own).size() + waiting;
    tally_->left(left, spool_.has_value());
    if (spool_ && left == 0) spool_->remove();
  }

 private:
  static constexpr unsigned kMostReadFailures = 30;

  struct Orphan {
    Spool spool;
    Backlog backlog;
    UploadProgress untaken;  ///< Without what the courier has.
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
      const int code = found.error().code;
      const bool passing = code == EMFILE || code == ENFILE || code == ENOMEM || code == EIO;
      read_failures_ = passing ? read_failures_ + 1 : 0;
      // The next batch brings another try.
      if (give_up() || (passing && read_failures_ <= kMostReadFailures)) return std::nullopt;
      const bool stored = found && *found && (*found)->sequence < *in_memory;
      const std::uint64_t resumed = stored ? (*found)->sequence : *in_memory;
      count_deleted(resumed - std::exchange(next_, resumed));
      if (stored) return std::move(*found);
      backlog_->close();
    }
  }

  /// Whether the orphan had another batch to give. An error means that it may have one later.
  Result<bool> feed_from(Orphan& orphan, Courier& courier, const GiveUp& give_up) {
    UploadProgress& left = orphan.untaken;
    auto found = orphan.backlog.from(
        left.in_transit.empty() ? left.next : left.in_transit.front().sequence, give_up);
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
      courier.add(std::move(**found), Origin::adopted);
    } else if (!left.in_transit.empty() && left.in_transit.front().sequence == sequence) {
      courier.add(std::move(**found), Origin::adopted, left.in_transit.front());
      left.in_transit.erase(left.in_transit.begin());
    }
    return true;
  }

  /// Sets when to come back, unless there may be more at once.
  void feed_adopted(Courier& courier, const GiveUp& give_up) {
    if (!orphan_) adopt();
    const Result<bool> more = orphan_ ? feed_from(*orphan_, courier, give_up) : Error{};
    if (more && *more) return;
    const bool in_transit = !courier.in_transit(Origin::adopted).empty();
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

  Outbox* outbox_;
  UploadTally* tally_;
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
