#pragma once

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Half-open, in time since 1970.
struct TimeRange {
  Nanos from = Nanos::min();
  Nanos to = Nanos::max();

  [[nodiscard]] bool overlaps(Nanos start, Nanos length) const noexcept {
    return start < to && start + length > from;
  }
};

}  // namespace sideband::tool
