#pragma once

#include <chrono>
#include <string>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Such as `2026-01-31T23:59:59Z`. `gmtime_r` would take a lock that a forked child could inherit.
inline std::string utc_text(WallTime time) {
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date{day};
  const std::chrono::hh_mm_ss clock{time - day};
  const auto two = [](auto number) { return std::to_string(100 + number).substr(1); };
  return concat(std::to_string(int{date.year()}), "-", two(unsigned{date.month()}), "-",
                two(unsigned{date.day()}), "T", two(clock.hours().count()), ":",
                two(clock.minutes().count()), ":", two(clock.seconds().count()), "Z");
}

/// Such as `20260131T235959Z`.
inline std::string compact_utc(WallTime time) {
  std::string text = utc_text(time);
  std::erase_if(text, [](char letter) { return letter == '-' || letter == ':'; });
  return text;
}

}  // namespace sideband::detail
