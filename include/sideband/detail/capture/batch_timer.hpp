#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/random.hpp"

namespace sideband::detail {

struct TimeSpan {
  Instant start;
  Instant end;
};

/// Decides when batches end, and when their checkpoints are due.
///
/// Without a folder there are no checkpoints, so uploaded batches start short and double. A service
/// that keeps crashing is then still seen. Where batches are uploaded, the first of full length is
/// cut at random, so that a fleet which starts at once does not upload at once.
class BatchTimer {
 public:
  BatchTimer(const Config& config, Instant start)
      : interval_{longest(config)},
        uploads_{!config.url.empty()},
        length_{first_length(config)},
        start_{start},
        checkpointed_{start},
        due_{start + jittered_length()} {}

  [[nodiscard]] Instant due() const noexcept { return due_; }

  /// Returns the time that the batch covers, and begins the next one at its end.
  TimeSpan end_batch(Instant end) {
    const bool growing = length_ != interval_;
    length_ = std::min(2 * length_, interval_);
    due_ = end + (growing ? jittered_length() : interval_);
    checkpointed_ = end;
    return {std::exchange(start_, end), end};
  }

  [[nodiscard]] Instant checkpoint_due() const noexcept {
    return checkpointed_ + kCheckpointInterval;
  }

  /// Returns the time since the batch's start or its last checkpoint.
  TimeSpan checkpoint(Instant time) noexcept { return {std::exchange(checkpointed_, time), time}; }

 private:
  /// This leaves a quarter of a second to get a checkpoint into its file.
  static constexpr Nanos kCheckpointInterval = std::chrono::milliseconds{750};

  /// Pyroscope refuses a profile that began more than an hour ago.
  static Nanos longest(const Config& config) noexcept {
    const bool is_foreign = !config.url.empty() && config.protocol != UploadProtocol::sideband;
    return is_foreign ? std::min<Nanos>(config.interval, std::chrono::minutes{5}) : config.interval;
  }

  static Nanos first_length(const Config& config) noexcept {
    if (!config.dir.empty() || config.url.empty()) return longest(config);
    return std::min<Nanos>(config.interval, std::chrono::seconds{1});
  }

  [[nodiscard]] Nanos jittered_length() const {
    return uploads_ && length_ == interval_ ? random_between(length_ / 10, length_) : length_;
  }

  Nanos interval_;
  bool uploads_;
  Nanos length_;
  Instant start_;
  Instant checkpointed_;
  Instant due_;
};

}  // namespace sideband::detail
