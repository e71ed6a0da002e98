#pragma once

#include <array>
#include <charconv>
#include <chrono>
#include <ctime>
#include <string>

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

inline std::string fixed(double value, int decimals) {
  std::array<char, 400> text{};
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, decimals).ptr};
}

inline std::string format_percent(double percent) { return concat(fixed(percent, 1), "%"); }

inline std::string format_time(Nanos time) {
  const double seconds = std::chrono::duration<double>{time}.count();
  if (seconds < 0.9995)
    return concat(fixed(seconds * 1000, seconds < 0.01 && seconds > 0 ? 1 : 0), " ms");
  if (seconds < 600) return concat(fixed(seconds, seconds < 100 ? 2 : 0), " s");
  return seconds < 36000 ? concat(fixed(seconds / 60, 1), " min")
                         : concat(fixed(seconds / 3600, 1), " h");
}

inline std::string format_utc(Nanos since_1970) {
  const std::time_t seconds = to_timespec(since_1970).tv_sec;
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 40> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", &parts)};
}

}  // namespace sideband::tool
