#pragma once

#include <cstdint>

#include "sideband/detail/format/model.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// The two values of a sample, or of a sum of samples. The profile's `ProfileKind` gives their
/// meaning and units.
struct Amount {
  std::int64_t samples = 0;  ///< What `ProfileKind::count` counts: CPU samples, waits, hits...
  std::int64_t weight = 0;   ///< In the unit of `ProfileKind::weight()`.

  Amount& operator+=(const Amount& other) noexcept {
    samples = saturating_sum(samples, other.samples);
    weight = saturating_sum(weight, other.weight);
    return *this;
  }

  /// Either value can be 0 alone: a wait that has not ended has a length, but is not counted yet.
  [[nodiscard]] bool empty() const noexcept { return samples == 0 && weight == 0; }

  /// The weight, for a kind that measures nanoseconds.
  [[nodiscard]] Nanos time() const noexcept { return Nanos{weight}; }
};

inline Amount amount_of(const Sample& sample) noexcept {
  return {sample.values.front(), sample.values.back()};
}

}  // namespace sideband::tool
