#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/time_range.hpp"
#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// A time as the user gave it.
struct TimeArgument {
  enum class Base : std::uint8_t { epoch, start, end };

  Base base = Base::epoch;
  Nanos offset{};  ///< Backwards from `end`.
  std::string typed;

  [[nodiscard]] Nanos within(const TimeRange& recording) const noexcept;
};

/// A date and time in UTC or with an offset, Unix seconds, `10s` or `+10s` from a recording's
/// start, or `-5m` from its end.
std::optional<TimeArgument> parse_time_argument(std::string_view typed);

}  // namespace sideband::tool
