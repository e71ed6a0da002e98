#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <list>
#include <optional>
#include <string_view>
#include <utility>

#include "sideband/delivery/http/client.hpp"
#include "sideband/delivery/upload/backoff.hpp"
#include "sideband/delivery/upload/parcel.hpp"

namespace sideband::detail {

/// How far a stream of batches has been delivered.
struct Cursor {
  std::uint64_t sequence = 0;  ///< All batches before this one are done with.
  std::uint32_t requests = 0;  ///< And so are this many of its requests.

  auto operator<=>(const Cursor&) const = default;
};

/// Whose batch it is: this process's, or one that has ended.
enum class Origin : std::uint8_t { own, adopted };

/// Delivers batches, one try at a time. For one thread.
///
/// An error does not say whether the server is in trouble or will never take this batch. So after
/// three failures the next batch gets a turn, and a batch is given up only if it keeps failing
/// while others succeed.
class Courier {
 public:
  /// A batch that the courier is done with.
  struct Finished {
    Origin origin;
    std::uint64_t sequence;
    std::string_view dropped;  ///< The reason in health; empty if all of it arrived.
    Error cause;
  };

  struct Step {
    std::optional<Verdict> verdict = {};  ///< Empty if nothing had to be sent.
    std::optional<Finished> finished = {};
  };

  Courier(Destination destination, Resolver& resolver, IoBackend& io, const Patience& patience)
      : destination_{std::move(destination)},
        client_{destination_.route(), resolver, io, patience} {}

  Result<void> prepare() { return client_.prepare(); }

  [[nodiscard]] const Destination& destination() const noexcept { return destination_; }
  [[nodiscard]] Backoff& backoff() noexcept { return backoff_; }
  [[nodiscard]] bool idle() const noexcept { return jobs_.empty(); }

  [[nodiscard]] std::size_t size(Origin origin) const noexcept {
    return static_cast<std::size_t>(std::count_if(
        jobs_.begin(), jobs_.end(), [&](const Job& job) { return job.origin == origin; }));
  }

  [[nodiscard]] bool wants_more() const noexcept {
    return jobs_.size() < kMostJobs && std::all_of(jobs_.begin(), jobs_.end(), &Courier::set_aside);
  }

  /// It gets the next try. The first `done` of its requests are left out.
  void add(StoredBatch batch, Origin origin, std::uint32_t done = 0) {
    const std::uint64_t sequence = batch.sequence;
    jobs_.push_front({Parcel::wrap(std::move(batch), destination_, done), origin, sequence});
  }

  /// The earliest of its batches from `origin`.
  [[nodiscard]] std::optional<Cursor> earliest(Origin origin) const {
    std::optional<Cursor> found;
    for (const Job& job : jobs_) {
      const Cursor at{job.sequence, job.parcel ? job.parcel->done() : 0};
      if (job.origin == origin && (!found || at < *found)) found = at;
    }
    return found;
  }

  /// Makes one request, whether it is due or not. There is a batch.
  Step step() {
    Job& job = jobs_.front();
    if (!job.parcel) job.spoil("unreadable", job.parcel.error());
    Step step;
    if (job.parcel && !job.parcel->empty()) step.verdict = attempt(job);
    if (!job.parcel || job.parcel->empty()) {
      step.finished = {job.origin, job.sequence, job.dropped, job.cause};
      jobs_.pop_front();
    } else if (set_aside(job)) {
      jobs_.splice(jobs_.end(), jobs_, jobs_.begin());
    }
    return step;
  }

 private:
  static constexpr std::size_t kMostJobs = 4;
  static constexpr unsigned kTriesInATurn = 3;

  struct Job {
    Result<Parcel> parcel;
    Origin origin;
    std::uint64_t sequence;
    unsigned failures = 0;   ///< Since anything last succeeded.
    unsigned overtaken = 0;  ///< How often another succeeded while this one was set aside.
    std::string_view dropped = {};
    Error cause = {};

    void spoil(std::string_view reason, const Error& error) {
      dropped = reason;
      cause = error;
    }
  };

  static bool set_aside(const Job& job) noexcept { return job.failures >= kTriesInATurn; }

  Verdict attempt(Job& job) {
    Parcel& parcel = *job.parcel;
    static_cast<void>(destination_.read_headers());
    Headers headers = destination_.headers();
    for (auto& header : parcel.headers()) headers.push_back(std::move(header));
    const auto reply = client_.post(headers, parcel.body());
    Verdict verdict = reply ? judge(destination_, *reply)
                            : Verdict{.kind = Verdict::Kind::retry,
                                      .cause = reply.error(),
                                      .sent = client_.connected(),
                                      .wrong_settings = reply.error().code == EPROTO};
    switch (verdict.kind) {
      case Verdict::Kind::accepted: accept(job, *reply); break;
      case Verdict::Kind::refused: refuse(job, verdict); break;
      case Verdict::Kind::retry: postpone(job, verdict); break;
    }
    return verdict;
  }

  void accept(Job& job, const Reply& reply) {
    job.parcel->accept(reply);
    backoff_.succeeded();
    job.failures = job.overtaken = 0;
    for (Job& other : jobs_) {
      if (set_aside(other)) ++other.overtaken;
      other.failures = 0;
    }
  }

  static void refuse(Job& job, const Verdict& verdict) {
    if (verdict.status != 413 || !job.parcel->halve()) drop_request(job, "refused", verdict.cause);
  }

  void postpone(Job& job, const Verdict& verdict) {
    backoff_.failed(verdict.retry_after);
    if (verdict.sent) ++job.failures;
    // This is how Pyroscope refuses a profile that it cannot parse, or that exceeds its burst.
    const bool typical = !verdict.retry_after && (verdict.status == 429 || verdict.status == 500);
    const bool singled_out = set_aside(job) && job.overtaken >= (typical ? 3U : 6U);
    // If every place is taken by such a batch, nothing can overtake them.
    const bool jammed = typical && jobs_.size() == kMostJobs && job.failures >= 10;
    if (singled_out || jammed) drop_request(job, "gave_up", verdict.cause);
  }

  static void drop_request(Job& job, std::string_view reason, const Error& cause) {
    job.spoil(job.parcel->only_parts_left() ? "parts_refused" : reason, cause);
    job.parcel->skip();
    job.failures = job.overtaken = 0;
  }

  Destination destination_;
  HttpClient client_;
  Backoff backoff_;
  std::list<Job> jobs_;
};

}  // namespace sideband::detail
