#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "console.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::tool {

/// Half-open, in time since 1970.
struct TimeRange {
  Nanos from = Nanos::min();
  Nanos to = Nanos::max();
};

/// A time as the user gave it.
struct Moment {
  enum class Base : std::uint8_t { epoch, start, end };

  Base base = Base::epoch;
  Nanos offset{};  ///< Backwards from `end`.
  std::string typed;

  [[nodiscard]] Nanos within(const TimeRange& recording) const noexcept;
};

/// A date and time in UTC or with an offset, Unix seconds, `10s` or `+10s` from a recording's
/// start, or `-5m` from its end.
std::optional<Moment> parse_moment(std::string_view typed);

}  // namespace sideband::tool
