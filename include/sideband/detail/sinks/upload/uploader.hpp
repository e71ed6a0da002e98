#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>
#include <vector>

#include "sideband/detail/sinks/upload/batch_supply.hpp"

namespace sideband::detail {

/// The loop of the thread that uploads.
class Uploader {
 public:
  Uploader(UploadQueue& outbox, BatchSupply& supply, UploadScheduler& scheduler, UploadStats& tally,
           const CancellableWait& patience)
      : outbox_{&outbox},
        supply_{&supply},
        scheduler_{&scheduler},
        tally_{&tally},
        patience_{&patience} {}

  /// Returns once the outbox is closed, and all is sent or patience has run out.
  void run(const std::function<void()>& after_work) {
    if (const auto ready = scheduler_->prepare(); !ready) tally_->failed(ready.error());
    const ShouldStop out_of_time = [this] { return now() >= end(); };
    for (Instant wake_at = now();; after_work()) {
      take(outbox_->await(wake_at));
      if (scheduler_->wants_more() && !out_of_time()) supply_->feed(*scheduler_, out_of_time);
      const Instant due = scheduler_->idle() ? Instant::max() : scheduler_->due();
      if (std::max(due, now()) >= end() && closed_) break;
      if (due <= now() && !out_of_time()) {
        step();
        wake_at = now();
      } else {
        wake_at = rest(due, out_of_time());
      }
    }
    supply_->finish(*scheduler_);
    tell_all(failure_);
  }

 private:
  [[nodiscard]] Instant end() const noexcept { return patience_->limit(Instant::max()); }

  /// A flush or an exit is worth a try out of turn.
  void take(UploadQueue::News news) {
    if (!news.waiters.empty() || news.closed != closed_) scheduler_->hurry();
    if (news.closed != closed_) supply_->hurry();
    closed_ = news.closed;
    for (UploadQueue::Waiter& waiter : news.waiters) waiters_.push_back(std::move(waiter));
    // The batch may have been delivered before its waiter was seen.
    tell_satisfied();
  }

  /// Returns when to wake.
  Instant rest(Instant due, bool out_of_time) {
    const Instant latest = now() + std::chrono::hours{1};
    supply_->save(*scheduler_);
    if (!scheduler_->idle()) tell_all(failure_);
    if (out_of_time) return latest;
    return std::min({due, scheduler_->wants_more() ? supply_->due() : latest, latest});
  }

  void step() {
    const UploadScheduler::Step step = scheduler_->step();
    if (step.verdict && step.verdict->kind == UploadResult::Kind::retry) {
      fail(step.verdict->cause);
      tell_all(failure_);
      // A try that our own exit cut short says nothing about the server.
      if (now() < end()) tally_->failed(step.verdict->cause);
    } else if (step.verdict && step.verdict->kind == UploadResult::Kind::accepted) {
      tally_->answered();
    }
    if (step.finished) account_for(*step.finished);
    supply_->save(*scheduler_);
    tell_satisfied();
  }

  void fail(const Error& cause) {
    failure_ = {
        concat("cannot upload to ", scheduler_->destination().shown(), " (", cause.message, ")"),
        cause.code};
  }

  void account_for(const UploadScheduler::Finished& batch) {
    if (batch.dropped.empty()) return tally_->delivered();
    tally_->dropped(batch.dropped, 1, batch.cause.message);
    if (batch.origin != Origin::own) return;
    fail(batch.cause);
    refused_ = batch.sequence;
  }

  void tell_satisfied() {
    const std::uint64_t reached = supply_->done_until(*scheduler_);
    std::erase_if(waiters_, [&](const UploadQueue::Waiter& waiter) {
      if (waiter.sequence >= reached) return false;
      waiter.tell(refused_ == waiter.sequence ? failure_ : Result<void>{});
      return true;
    });
  }

  void tell_all(const Error& error) {
    for (const UploadQueue::Waiter& waiter : std::exchange(waiters_, {})) waiter.tell(error);
  }

  UploadQueue* outbox_;
  BatchSupply* supply_;
  UploadScheduler* scheduler_;
  UploadStats* tally_;
  const CancellableWait* patience_;
  std::vector<UploadQueue::Waiter> waiters_;
  Error failure_{"the agent is stopping", ESRCH};
  std::optional<std::uint64_t> refused_;
  bool closed_ = false;
};

}  // namespace sideband::detail
