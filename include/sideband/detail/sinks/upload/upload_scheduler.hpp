#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <list>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/http/client.hpp"
#include "sideband/detail/sinks/upload/backoff.hpp"
#include "sideband/detail/sinks/upload/progress.hpp"
#include "sideband/detail/sinks/upload/upload_requests.hpp"

namespace sideband::detail {

/// Whose batch it is: this process's, or one that has ended.
enum class Origin : std::uint8_t { own, adopted };

/// Delivers batches, one try at a time. For one thread.
///
/// An error does not say whether the server is in trouble or will never take this batch. So after
/// three failures a batch is suspect, and the next one is sent right after each of its tries. Only
/// if that one succeeds does the failure count as a strike against the batch.
class UploadScheduler {
 public:
  /// A batch that the scheduler is done with.
  struct Finished {
    Origin origin;
    std::uint64_t sequence;
    std::string_view dropped;  ///< The reason in health; empty if all of it arrived.
    Error cause;
  };

  struct Step {
    std::optional<UploadResult> verdict = {};  ///< Empty if nothing had to be sent.
    std::optional<Finished> finished = {};
  };

  UploadScheduler(Destination destination, Resolver& resolver, IoBackend& io,
                  const CancellableWait& patience)
      : destination_{std::move(destination)},
        client_{destination_.route(), resolver, io, patience} {}

  Result<void> prepare() { return client_.prepare(); }

  [[nodiscard]] const Destination& destination() const noexcept { return destination_; }
  [[nodiscard]] bool idle() const noexcept { return jobs_.empty(); }

  /// Whether the last answer said that the URL or the credentials are wrong.
  [[nodiscard]] bool settings_refused() const noexcept { return settings_refused_; }

  [[nodiscard]] bool wants_more() const noexcept {
    return jobs_.size() < kMaxInTransit &&
           std::all_of(jobs_.begin(), jobs_.end(), &UploadScheduler::suspect);
  }

  /// When the next step should be.
  [[nodiscard]] Instant due() const noexcept { return comparing() ? Instant{} : backoff_.due(); }

  /// Lets it come as soon as the server allows.
  void hurry() noexcept { backoff_.hurry(); }

  /// `history` is what another process had done with the batch.
  void add(StoredBatch batch, Origin origin, InTransit history = {}) {
    history.sequence = batch.sequence;
    jobs_.push_back(
        {UploadRequests::wrap(std::move(batch), destination_, history.requests), origin, history});
  }

  /// Its batches from `origin`, in order.
  [[nodiscard]] std::vector<InTransit> in_transit(Origin origin) const {
    std::vector<InTransit> found;
    for (const Job& job : jobs_) {
      if (job.origin == origin) found.push_back(job.state);
    }
    return found;
  }

  /// Makes one request, whether it is due or not. There is a batch.
  Step step() {
    Job* const compared = comparing() ? just_failed_ : nullptr;
    just_failed_ = nullptr;
    const auto job = choose(compared);
    if (!job->parcel) job->spoil("unreadable", job->parcel.error());
    Step step;
    if (!job->finished()) step.verdict = attempt(*job, compared);
    if (job->parcel) job->state.requests = job->parcel->done();
    if (job->finished()) {
      step.finished = {job->origin, job->state.sequence, job->dropped, job->cause};
      jobs_.erase(job);
    }
    return step;
  }

 private:
  struct Job {
    Result<UploadRequests> parcel;
    Origin origin;
    InTransit state;
    Instant tried = {};
    Instant rested = {};     ///< When a suspect may hold the others up again.
    unsigned overtaken = 0;  ///< How often it failed though the try before had succeeded.
    std::string_view dropped = {};
    Error cause = {};

    [[nodiscard]] bool finished() const noexcept { return !parcel || parcel->empty(); }

    void spoil(std::string_view reason, const Error& error) {
      dropped = reason;
      cause = error;
    }

    void start_afresh() noexcept { state.failures = state.strikes = overtaken = 0; }
  };

  static bool suspect(const Job& job) noexcept { return job.state.failures >= 3; }

  /// Whether a suspect has only just failed, and there is another batch to compare it with.
  [[nodiscard]] bool comparing() const noexcept {
    return just_failed_ != nullptr && jobs_.size() > 1 &&
           now() < just_failed_->tried + std::chrono::seconds{1};
  }

  /// After a wait the oldest suspect goes first, so that a rate limit does not always hit the same
  /// batch. Where the server names the wait, nothing can be compared, and batches take turns.
  std::list<Job>::iterator choose(const Job* compared) {
    if (compared == nullptr && !told_to_wait_) {
      const auto rested = std::find_if(jobs_.begin(), jobs_.end(), [](const Job& job) {
        return suspect(job) && job.rested <= now();
      });
      if (rested != jobs_.end()) return rested;
    }
    const auto rank = [&](const Job& job) {
      return std::tuple{&job == compared, suspect(job), job.tried};
    };
    return std::min_element(jobs_.begin(), jobs_.end(), [&](const Job& left, const Job& right) {
      return rank(left) < rank(right);
    });
  }

  UploadResult attempt(Job& job, Job* compared) {
    UploadRequests& parcel = *job.parcel;
    static_cast<void>(destination_.read_headers());
    Headers headers = destination_.headers();
    for (auto& header : parcel.headers()) headers.push_back(std::move(header));
    const auto reply = client_.post(headers, parcel.body());
    UploadResult verdict = reply ? classify(destination_, *reply)
                                 : UploadResult{.kind = UploadResult::Kind::retry,
                                                .cause = reply.error(),
                                                .sent = client_.connected(),
                                                .wrong_settings = reply.error().code == EPROTO};
    job.tried = now();
    told_to_wait_ = verdict.retry_after.has_value();
    settings_refused_ = verdict.wrong_settings;
    if (verdict.kind == UploadResult::Kind::accepted) {
      parcel.accept(*reply);
      job.start_afresh();
      backoff_.succeeded();
      if (compared != nullptr) ++compared->state.strikes;
    } else if (verdict.kind == UploadResult::Kind::refused) {
      refuse(job, verdict);
    } else {
      postpone(job, verdict, compared != nullptr);
    }
    last_accepted_ = verdict.kind == UploadResult::Kind::accepted;
    return verdict;
  }

  void refuse(Job& job, const UploadResult& verdict) {
    // A wrong token must not empty a long backlog in a moment.
    if (verdict.wrong_settings) backoff_.failed(verdict.retry_after);
    if (verdict.status != 413 || !job.parcel->halve()) drop_request(job, "refused", verdict.cause);
  }

  void postpone(Job& job, const UploadResult& verdict, bool is_comparison) {
    if (!is_comparison || verdict.retry_after) backoff_.failed(verdict.retry_after);
    if (!verdict.sent || verdict.wrong_settings) return;
    job.state.failures = std::min(job.state.failures + 1, 999U);
    if (last_accepted_) ++job.overtaken;
    if (hopeless(job, verdict)) return drop_request(job, "gave_up", verdict.cause);
    job.rested = now() + std::chrono::milliseconds{125 << std::min(job.state.strikes, 8U)};
    if (suspect(job) && !is_comparison && !verdict.retry_after) just_failed_ = &job;
  }

  [[nodiscard]] bool hopeless(const Job& job, const UploadResult& verdict) const noexcept {
    // A server that is short of capacity does take small batches before large ones.
    if (job.state.strikes >= (verdict.status == 429 ? 12U : 5U) || job.overtaken >= 200)
      return true;
    // With every place taken, no batch is left to compare with.
    const bool may_be_about_batch =
        !verdict.retry_after && (verdict.status == 429 || verdict.status == 500);
    return may_be_about_batch && jobs_.size() == kMaxInTransit && job.state.failures >= 120;
  }

  static void drop_request(Job& job, std::string_view reason, const Error& cause) {
    job.spoil(job.parcel->only_parts_left() ? "parts_refused" : reason, cause);
    job.parcel->skip();
    job.start_afresh();
  }

  Destination destination_;
  HttpClient client_;
  Backoff backoff_;
  std::list<Job> jobs_;
  Job* just_failed_ = nullptr;
  bool told_to_wait_ = false;
  bool last_accepted_ = false;
  bool settings_refused_ = false;
};

}  // namespace sideband::detail
