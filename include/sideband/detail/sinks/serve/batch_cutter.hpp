#pragma once

#include <algorithm>
#include <chrono>

#include "sideband/detail/core/control.hpp"

namespace sideband::detail {

/// Asks the agent to end its batch early, but not too often, and knows which requests are served.
class BatchCutter {
 public:
  explicit BatchCutter(Control& control) noexcept : control_{&control} {}

  /// The result is served by an interval that ends after now.
  CutTicket ask() noexcept { return wanted_ = static_cast<CutTicket>(raw(passed_on_) + 1); }

  /// Passes a request on, or lowers `wake_at` to when it will.
  void run(Instant& wake_at) {
    if (wanted_ <= passed_on_) return;
    if (now() < allowed_at_) {
      wake_at = std::min(wake_at, allowed_at_);
      return;
    }
    passed_on_ = control_->begin_cut();
    allowed_at_ = now() + kLeastGap;
  }

  void on_interval(CutTicket cut) noexcept {
    served_ = cut;
    served_at_ = now();
  }

  [[nodiscard]] bool has_served(CutTicket cut) const noexcept { return cut <= served_; }
  /// How long ago the last interval arrived.
  [[nodiscard]] Nanos age() const noexcept { return now() - served_at_; }

  static constexpr Nanos kLeastGap = std::chrono::milliseconds{250};

 private:
  Control* control_;
  CutTicket wanted_{};
  CutTicket passed_on_{};
  CutTicket served_{};
  Instant allowed_at_;
  Instant served_at_;
};

}  // namespace sideband::detail
