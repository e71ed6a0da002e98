#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/capture/capture_context.hpp"
#include "sideband/detail/os/random.hpp"

namespace sideband::detail {

/// Records how long requests take. A request is the time for which a thread has one outermost span.
/// For the capture thread.
class RequestTracker {
 public:
  explicit RequestTracker(CaptureContext& context) noexcept : context_{&context} {}
  RequestTracker(const RequestTracker&) = delete;
  RequestTracker& operator=(const RequestTracker&) = delete;
  ~RequestTracker() { context_->remove_batch(batch_); }

  void read_until(Instant until) {
    context_->target.labels.follow_changes(
        until, [&](auto process, TaskId thread, Instant time, const ThreadLabels& labels) {
          on_change(static_cast<TaskId>(process), thread, time, labels);
        });
    if (until >= window_start_ + std::chrono::seconds{1}) adapt(until);
  }

  void on_exit(TaskId thread) { ended_.push_back(thread); }

 private:
  static constexpr std::size_t kMaxThreads = 65536;
  static constexpr int kMostPerSecond = 1000;

  struct Request {
    std::string span;  ///< Empty between two.
    Instant start;
    ThreadLabels labels;  ///< Those that it has had for longest.
    Nanos labels_lasted{};
    ThreadLabels current;
    Instant changed_at;
  };

  void on_change(TaskId process, TaskId thread, Instant time, const ThreadLabels& labels) {
    Bytes span;
    labels.for_each([&](Bytes name, Bytes value) { span = name == key::kSpanId ? value : span; });
    if (!open_.contains(thread) && (span.empty() || open_.size() >= kMaxThreads)) return;
    Request& request = open_[thread];
    if (const Nanos lasted = time - std::exchange(request.changed_at, time);
        lasted > request.labels_lasted) {
      request.labels_lasted = lasted;
      std::swap(request.labels, request.current);
    }
    request.current = labels;
    if (span == request.span) return;
    // After a loss in the log, nobody knows when it ended.
    if (!request.span.empty() && labels.state == ThreadLabels::State::known)
      add(process, thread, request, time);
    request.span = span;
    request.start = time;
    request.labels_lasted = {};
  }

  /// Where there are too many, one that is `n` times shorter than the threshold is kept for `n`.
  void add(TaskId process, TaskId thread, const Request& request, Instant end) {
    const Nanos length = std::max(end - request.start, Nanos{1});
    const auto stands_for = static_cast<std::uint64_t>(threshold_ / length) + 1;
    if (random_() % stands_for != 0) return;
    if (++kept_ > kMostPerSecond) {
      threshold_ =
          std::clamp<Nanos>(2 * threshold_, std::chrono::microseconds{100}, std::chrono::hours{1});
      kept_ = kMostPerSecond / 2;
    }
    if (batch_ == nullptr) batch_ = &context_->add_batch(BatchKind::request);
    Target& target = context_->target;
    const Frame frame = Frame::no_stack();
    const SampleOwner owner{Scope::self, thread, target.names.name(thread),
                            target.child_id(process)};
    const std::string number = std::to_string(stands_for);
    const std::array<LabelView, 2> own{{{key::kSpanId, request.span}, {key::kStandsFor, number}}};
    batch_->add({{&frame, 1},
                 std::nullopt,
                 owner,
                 request.labels,
                 end,
                 length.count(),
                 std::span{own}.first(stands_for > 1 ? 2 : 1)});
  }

  void adapt(Instant time) {
    window_start_ = time;
    if (std::exchange(kept_, 0) < kMostPerSecond / 4) threshold_ /= 2;
    for (const TaskId thread : std::exchange(ended_, {})) open_.erase(thread);
  }

  CaptureContext* context_;
  BatchBuilder* batch_ = nullptr;  ///< A service without spans has none.
  std::unordered_map<TaskId, Request> open_;
  std::vector<TaskId> ended_;
  Nanos threshold_{};
  Instant window_start_;
  int kept_ = 0;
  std::minstd_rand random_{load<std::uint32_t>(random_bytes())};
};

}  // namespace sideband::detail
