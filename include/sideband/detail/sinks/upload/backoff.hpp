#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "sideband/detail/sinks/upload/upload_environment.hpp"

namespace sideband::detail {

/// Decides when to try a failing server again: exponential backoff, with jitter.
class Backoff {
 public:
  void failed(std::optional<Nanos> retry_after, UploadEnvironment& environment) {
    const Instant time = environment.now();
    const Nanos asked = retry_after.value_or(Nanos{});
    const Nanos own_wait = environment.random_between(delay_ / 2, delay_);
    // Retry-After gets jitter too, or all agents that were told one time would return together.
    const Nanos asked_wait = environment.random_between(asked, asked + asked / 4);
    earliest_ = time + asked;
    due_ = time + std::max(own_wait, asked_wait);
    delay_ = std::min(delay_ * 2, kMaxDelay);
  }

  void succeeded() noexcept { *this = {}; }

  /// Ends the current wait, except for the part that `Retry-After` asked for.
  void skip() noexcept { due_ = earliest_; }

  [[nodiscard]] Instant due() const noexcept { return due_; }

 private:
  static constexpr Nanos kMaxDelay = std::chrono::seconds{60};

  Nanos delay_ = std::chrono::milliseconds{500};
  Instant due_;
  Instant earliest_;
};

}  // namespace sideband::detail
