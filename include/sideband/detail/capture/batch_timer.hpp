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

/// Decides when batches end.
///
/// A forked child often ends with `_exit`, which loses the batch in progress, so its batches start
/// short and double. Where batches are uploaded, the first has a random length, so that a fleet
/// which starts at once does not upload at once.
class BatchTimer {
 public:
  BatchTimer(const Config& config, bool in_forked_child, Instant start)
      : interval_{config.interval},
        uploads_{!config.url.empty()},
        length_{in_forked_child ? std::min(kFirstInChild, interval_) : interval_},
        start_{start},
        due_{start + jittered_length()} {}

  [[nodiscard]] Instant due() const noexcept { return due_; }

  /// Returns the time that the batch covers, and begins the next one at its end.
  TimeSpan end_batch(Instant end) {
    const bool growing = length_ != interval_;
    length_ = std::min(2 * length_, interval_);
    due_ = end + (growing ? jittered_length() : interval_);
    return {std::exchange(start_, end), end};
  }

 private:
  static constexpr Nanos kFirstInChild = std::chrono::milliseconds{250};

  [[nodiscard]] Nanos jittered_length() const {
    return uploads_ ? random_between(length_ / 10, length_) : length_;
  }

  Nanos interval_;
  bool uploads_;
  Nanos length_;
  Instant start_;
  Instant due_;
};

}  // namespace sideband::detail
