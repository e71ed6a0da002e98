#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>
#include <vector>

#include "sideband/detail/http/cancellable_wait.hpp"
#include "sideband/detail/sinks/upload/pending_batches.hpp"

namespace sideband::detail {

/// The loop of the thread that uploads.
class Uploader {
 public:
  Uploader(UploadQueue& queue, PendingBatches& pending, UploadScheduler& scheduler,
           UploadStats& stats, const CancellableWait& wait, std::function<void()> on_accepted)
      : queue_{&queue},
        pending_{&pending},
        scheduler_{&scheduler},
        stats_{&stats},
        wait_{&wait},
        on_accepted_{std::move(on_accepted)} {}

  /// Returns once the queue is closed, and either all is sent or `wait` has reached its deadline.
  /// It calls `after_work` after each pass of the loop.
  void run(const std::function<void()>& after_work) {
    if (const auto ready = scheduler_->prepare(); !ready) stats_->failed(ready.error());
    const ShouldStop out_of_time = [this] { return now() >= deadline(); };
    for (Instant wake_at = now();; after_work()) {
      handle(queue_->await(wake_at));
      if (scheduler_->wants_more() && !out_of_time()) pending_->feed(*scheduler_, out_of_time);
      const Instant due = scheduler_->idle() ? Instant::max() : scheduler_->due();
      // What is in a spool is not worth waiting for a retry.
      if (closed_ &&
          (std::max(due, now()) >= deadline() || (has_failed_last_try_ && pending_->has_spool())))
        break;
      if (due <= now() && !out_of_time()) {
        step();
        wake_at = now();
      } else {
        wake_at = prepare_to_sleep(due, out_of_time());
      }
    }
    pending_->finish(*scheduler_);
    fail_flushes(failure_);
  }

 private:
  [[nodiscard]] Instant deadline() const noexcept { return wait_->limit(Instant::max()); }

  /// A flush or an exit gets a try at once, without waiting for the backoff.
  void handle(UploadQueue::Events events) {
    if (!events.waiters.empty() || events.closed != closed_) scheduler_->skip_backoff();
    // A process that has had nothing to deliver does not wait for others' batches.
    if (events.closed != closed_ && queue_->end() != 0) pending_->search_now();
    closed_ = events.closed;
    for (UploadQueue::Waiter& waiter : events.waiters) waiters_.push_back(std::move(waiter));
    // The batch may have been delivered before its waiter was seen.
    complete_flushes();
  }

  /// For when nothing can be sent now: saves the progress, and fails the flushes that would have to
  /// wait for a retry. Returns when to wake.
  Instant prepare_to_sleep(Instant due, bool out_of_time) {
    const Instant latest = now() + std::chrono::hours{1};
    pending_->save(*scheduler_);
    if (!scheduler_->idle()) fail_flushes(failure_);
    if (out_of_time) return latest;
    return std::min({due, scheduler_->wants_more() ? pending_->due() : latest, latest});
  }

  void step() {
    const UploadScheduler::Step step = scheduler_->step();
    stats_->read_headers(scheduler_->headers_outcome());
    if (step.result && step.result->kind == UploadResult::Kind::retry) {
      set_failure(step.result->cause);
      has_failed_last_try_ = closed_;
      fail_flushes(failure_);
      // A try that our own exit cut short says nothing about the server.
      if (now() < deadline()) stats_->failed(step.result->cause);
    } else if (step.result && step.result->kind == UploadResult::Kind::accepted) {
      stats_->accepted();
      on_accepted_();
    }
    if (step.finished) count_finished(*step.finished);
    pending_->save(*scheduler_);
    complete_flushes();
  }

  void set_failure(const Error& cause) {
    failure_ = {
        concat("cannot upload to ", scheduler_->destination().shown(), " (", cause.message, ")"),
        cause.code};
  }

  void count_finished(const UploadScheduler::Finished& batch) {
    if (batch.dropped.empty()) return stats_->delivered();
    stats_->dropped(batch.dropped, 1, batch.cause.message);
    if (batch.origin != Origin::own) return;
    set_failure(batch.cause);
    last_dropped_ = batch.sequence;
  }

  void complete_flushes() {
    const std::uint64_t reached = pending_->first_unfinished(*scheduler_);
    std::erase_if(waiters_, [&](const UploadQueue::Waiter& waiter) {
      if (waiter.sequence >= reached) return false;
      waiter.on_done(last_dropped_ == waiter.sequence ? failure_ : Result<void>{});
      return true;
    });
  }

  void fail_flushes(const Error& error) {
    for (const UploadQueue::Waiter& waiter : std::exchange(waiters_, {})) waiter.on_done(error);
  }

  UploadQueue* queue_;
  PendingBatches* pending_;
  UploadScheduler* scheduler_;
  UploadStats* stats_;
  const CancellableWait* wait_;
  std::function<void()> on_accepted_;
  std::vector<UploadQueue::Waiter> waiters_;
  Error failure_{"the agent is stopping", ESRCH};
  std::optional<std::uint64_t> last_dropped_;
  bool closed_ = false;
  bool has_failed_last_try_ = false;  ///< One that was made after the queue was closed.
};

}  // namespace sideband::detail
