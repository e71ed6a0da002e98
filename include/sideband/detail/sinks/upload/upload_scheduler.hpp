#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/sinks/upload/backoff.hpp"
#include "sideband/detail/sinks/upload/progress.hpp"
#include "sideband/detail/sinks/upload/upload_environment.hpp"
#include "sideband/detail/sinks/upload/upload_requests.hpp"
#include "sideband/detail/sinks/upload/upload_result.hpp"

namespace sideband::detail {

/// Whether a batch is this process's own, or was adopted from a process that has ended.
enum class Origin : std::uint8_t { own, adopted };

/// Decides which batch to send next and when, and when to give one up. The caller adds a batch
/// whenever `wants_more`, and calls `step` at the time that `due` gives. For one thread.
///
/// An outage must drop nothing, and a batch that the server will never take must not block the
/// others. But one failure does not show which of the two it is. So a batch that has failed three
/// times becomes a suspect: each time it fails again, another batch is sent at once for comparison.
/// If that one arrives, the server works, and the suspect's failure counts as an isolated one.
/// A few isolated failures make the scheduler give the suspect up.
class UploadScheduler {
 public:
  /// A batch that was delivered or dropped.
  struct Finished {
    Origin origin;
    std::uint64_t sequence;
    std::string_view dropped;  ///< The reason, as health names it; empty if all of it arrived.
    Error cause;
  };

  struct Step {
    std::optional<UploadResult> result = {};  ///< Empty if nothing had to be sent.
    std::optional<Finished> finished = {};
  };

  /// `environment` outlives this object.
  UploadScheduler(Destination destination, UploadEnvironment& environment)
      : destination_{std::move(destination)}, environment_{&environment} {}

  /// Reads the certificates, which otherwise happens at the first request.
  Result<void> prepare() { return environment_->prepare(); }

  [[nodiscard]] const Destination& destination() const noexcept { return destination_; }
  [[nodiscard]] bool idle() const noexcept { return jobs_.empty(); }

  /// Whether the last reply said that the URL or the credentials are wrong.
  [[nodiscard]] bool settings_refused() const noexcept { return settings_refused_; }

  /// Of the last attempt to read the file of headers again.
  [[nodiscard]] const Result<void>& headers_outcome() const noexcept { return headers_outcome_; }

  /// Batches go one at a time. Another is needed only to compare the suspects with.
  [[nodiscard]] bool wants_more() const noexcept {
    for (const Job& job : jobs_) {
      if (!job.is_suspect()) return false;
    }
    return jobs_.size() < kMaxInTransit;
  }

  /// When to call `step` next. The time may have passed.
  [[nodiscard]] Instant due() const noexcept {
    return comparison_is_due() ? Instant{} : backoff_.due();
  }

  /// Makes the next step due as soon as the server's `Retry-After` allows.
  void skip_backoff() noexcept { backoff_.skip(); }

  /// For an adopted batch, `history` is how far its last process had come with it.
  void add(StoredBatch batch, Origin origin, InTransit history = {}) {
    history.sequence = batch.sequence;
    jobs_.push_back({UploadRequests::create(std::move(batch), destination_, history.requests),
                     origin, history});
  }

  /// The unfinished batches from `origin`, in the order in which they were added.
  [[nodiscard]] std::vector<InTransit> in_transit(Origin origin) const {
    std::vector<InTransit> found;
    for (const Job& job : jobs_) {
      if (job.origin == origin) found.push_back(job.state);
    }
    return found;
  }

  /// Sends at most one request, whether it is due or not. The scheduler must not be idle.
  Step step() {
    Job* const suspect = comparison_is_due() ? just_failed_ : nullptr;
    just_failed_ = nullptr;
    const auto job = choose(suspect);
    if (!job->requests) job->mark_dropped("unreadable", job->requests.error());
    Step step;
    if (!job->finished()) step.result = attempt(*job, suspect);
    if (job->requests) job->state.requests = job->requests->finished_count();
    if (job->finished()) {
      step.finished = {job->origin, job->state.sequence, job->dropped, job->cause};
      jobs_.erase(job);
    }
    return step;
  }

 private:
  static constexpr unsigned kFailuresOfASuspect = 3;
  static constexpr unsigned kMaxIsolatedFailures = 5;
  /// Higher, because a server at its rate limit takes small batches while it refuses a large one.
  static constexpr unsigned kMaxIsolatedRateLimits = 12;
  /// For a batch that cannot be compared, because each failure comes with `Retry-After`.
  static constexpr unsigned kMaxFailuresAfterSuccess = 200;
  /// For when all `kMaxInTransit` batches are suspects, so that none is left to compare with.
  static constexpr unsigned kMaxFailuresWhenFull = 120;
  /// The spool's line has a fixed width.
  static constexpr unsigned kMaxCountedFailures = 999;

  struct Job {
    Result<UploadRequests> requests;
    Origin origin;
    InTransit state;
    Instant last_try = {};
    Instant priority_at = {};             ///< From when a suspect goes before other batches again.
    unsigned failures_after_success = 0;  ///< Those where the request just before was accepted.
    std::string_view dropped = {};
    Error cause = {};

    [[nodiscard]] bool finished() const noexcept { return !requests || requests->empty(); }
    [[nodiscard]] bool is_suspect() const noexcept { return state.failures >= kFailuresOfASuspect; }

    void mark_dropped(std::string_view reason, const Error& error) {
      dropped = reason;
      cause = error;
    }

    void reset_failures() noexcept {
      state.failures = state.isolated_failures = failures_after_success = 0;
    }
  };

  /// Whether a suspect failed within the last second, and there is a batch to compare it with.
  [[nodiscard]] bool comparison_is_due() const noexcept {
    return just_failed_ != nullptr && jobs_.size() > 1 &&
           environment_->now() < just_failed_->last_try + std::chrono::seconds{1};
  }

  /// The batch to send now. If that is for a comparison, `suspect` is the one that has just failed.
  std::list<Job>::iterator choose(const Job* suspect) {
    // After a wait the oldest suspect goes first. Otherwise it would always come second, and a rate
    // limit would always hit it. But Retry-After rules out a comparison, so then all take turns.
    if (suspect == nullptr && !last_had_retry_after_) {
      for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
        if (job->is_suspect() && job->priority_at <= environment_->now()) return job;
      }
    }
    auto best = jobs_.end();
    for (auto job = jobs_.begin(); job != jobs_.end(); ++job) {
      if (&*job != suspect && (best == jobs_.end() || goes_before(*job, *best))) best = job;
    }
    return best;
  }

  static bool goes_before(const Job& left, const Job& right) noexcept {
    if (left.is_suspect() != right.is_suspect()) return right.is_suspect();
    return left.last_try < right.last_try;
  }

  UploadResult attempt(Job& job, Job* suspect) {
    UploadRequests& requests = *job.requests;
    headers_outcome_ = destination_.read_headers();
    Headers headers = destination_.headers();
    for (auto& header : requests.headers()) headers.push_back(std::move(header));
    const auto reply = environment_->post(headers, requests.body());
    UploadResult result = reply ? classify(destination_, *reply)
                                : UploadResult{.kind = UploadResult::Kind::retry,
                                               .cause = reply.error(),
                                               .sent = environment_->connected(),
                                               .wrong_settings = reply.error().code == EPROTO};
    job.last_try = environment_->now();
    last_had_retry_after_ = result.retry_after.has_value();
    settings_refused_ = result.wrong_settings;
    if (result.kind == UploadResult::Kind::accepted) {
      requests.accept(*reply);
      job.reset_failures();
      backoff_.succeeded();
      if (suspect != nullptr) ++suspect->state.isolated_failures;
    } else if (result.kind == UploadResult::Kind::refused) {
      handle_refusal(job, result);
    } else {
      handle_failure(job, result, suspect != nullptr);
    }
    last_accepted_ = result.kind == UploadResult::Kind::accepted;
    return result;
  }

  void handle_refusal(Job& job, const UploadResult& result) {
    if (result.retry_after) backoff_.failed(result.retry_after, *environment_);
    if (result.status != 413 || !job.requests->halve()) drop_request(job, "refused", result.cause);
  }

  void handle_failure(Job& job, const UploadResult& result, bool is_comparison) {
    // A suspect's failure and that of its comparison lengthen the backoff only once.
    if (!is_comparison || result.retry_after) backoff_.failed(result.retry_after, *environment_);
    if (!result.sent || result.wrong_settings) return;  // The batch cannot be the cause.
    job.state.failures = std::min(job.state.failures + 1, kMaxCountedFailures);
    if (last_accepted_) ++job.failures_after_success;
    if (should_give_up(job, result)) return drop_request(job, "gave_up", result.cause);
    job.priority_at =
        job.last_try + std::chrono::milliseconds{125 << std::min(job.state.isolated_failures, 8U)};
    if (job.is_suspect() && !is_comparison && !result.retry_after) just_failed_ = &job;
  }

  [[nodiscard]] bool should_give_up(const Job& job, const UploadResult& result) const noexcept {
    const unsigned limit = result.status == 429 ? kMaxIsolatedRateLimits : kMaxIsolatedFailures;
    if (job.state.isolated_failures >= limit) return true;
    if (job.failures_after_success >= kMaxFailuresAfterSuccess) return true;
    const bool batch_may_be_cause =
        !result.retry_after && (result.status == 429 || result.status == 500);
    return batch_may_be_cause && jobs_.size() == kMaxInTransit &&
           job.state.failures >= kMaxFailuresWhenFull;
  }

  static void drop_request(Job& job, std::string_view reason, const Error& cause) {
    job.mark_dropped(job.requests->only_parts_left() ? "parts_refused" : reason, cause);
    job.requests->pop();
    job.reset_failures();
  }

  Destination destination_;
  UploadEnvironment* environment_;
  Result<void> headers_outcome_;
  Backoff backoff_;
  std::list<Job> jobs_;
  Job* just_failed_ = nullptr;  ///< The suspect whose request was the last one sent.
  bool last_had_retry_after_ = false;
  bool last_accepted_ = false;
  bool settings_refused_ = false;
};

}  // namespace sideband::detail
