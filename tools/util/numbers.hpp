#pragma once

#include <array>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

inline std::string fixed(double value, int decimals) {
  std::array<char, 400> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, decimals).ptr};
}

/// `part` as a percentage of `whole`; 0 if `whole` is not positive.
inline double percent(std::int64_t part, std::int64_t whole) noexcept {
  return whole <= 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole);
}

inline double percent(Nanos part, Nanos whole) noexcept {
  return percent(part.count(), whole.count());
}

inline std::string format_percent(double value) { return concat(fixed(value, 1), "%"); }

inline std::string format_time(Nanos time) {
  const double seconds = std::chrono::duration<double>{time}.count();
  if (seconds < 0.9995)
    return concat(fixed(seconds * 1000, seconds < 0.01 && seconds > 0 ? 1 : 0), " ms");
  if (seconds < 600) return concat(fixed(seconds, seconds < 100 ? 2 : 0), " s");
  return seconds < 36000 ? concat(fixed(seconds / 60, 1), " min")
                         : concat(fixed(seconds / 3600, 1), " h");
}

inline std::string format_bytes(double bytes) {
  constexpr std::array<std::string_view, 5> kUnits{" B", " KiB", " MiB", " GiB", " TiB"};
  std::size_t unit = 0;
  for (; bytes >= 1023.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return concat(fixed(bytes, unit == 0 ? 0 : 1), kUnits[unit]);
}

inline std::string format_utc(Nanos since_1970) {
  const std::time_t seconds = to_timespec(since_1970).tv_sec;
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 40> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", &parts)};
}

/// Such as 14:05:00.123, in UTC.
inline std::string format_time_of_day(Nanos since_1970) {
  return concat(format_utc(since_1970).substr(11, 8), ".",
                std::to_string(1000 + since_1970.count() / 1'000'000 % 1000).substr(1));
}

}  // namespace sideband::tool
