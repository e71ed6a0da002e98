#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/random.hpp"

namespace sideband::detail {

/// When to try a failing server again.
class Backoff {
 public:
  void failed(std::optional<Nanos> retry_after) {
    // Those who were told the same time would all come back at once.
    const Nanos asked = retry_after.value_or(Nanos{});
    allowed_ = now() + asked;
    due_ = now() +
           std::max(random_between(step_ / 2, step_), random_between(asked, asked + asked / 4));
    step_ = std::min(step_ * 2, kMaxLength);
  }

  void succeeded() noexcept { *this = {}; }

  /// Lets the next try come as soon as the server allows.
  void hurry() noexcept { due_ = allowed_; }

  [[nodiscard]] Instant due() const noexcept { return due_; }

 private:
  static constexpr Nanos kMaxLength = std::chrono::seconds{60};

  Nanos step_ = std::chrono::milliseconds{500};
  Instant due_;
  Instant allowed_;
};

}  // namespace sideband::detail
