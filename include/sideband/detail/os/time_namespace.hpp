#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// One clock's offset in `timens_offsets`, whose lines are `CLOCK SECONDS NANOSECONDS`. The seconds
/// may be negative. Zero if the clock is not listed.
inline Nanos parse_clock_offset(std::string_view table, std::string_view clock) {
  for (const std::string_view line : split(table, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() != 3 || words[0] != clock) continue;
    std::int64_t seconds = 0;
    std::from_chars(words[1].data(), words[1].data() + words[1].size(), seconds);
    return std::chrono::seconds{seconds} + Nanos{parse_unsigned(words[2]).value_or(0)};
  }
  return {};
}

/// Sets `ClockOffsets`. An `Instant` from before the first call cannot be compared with later ones.
inline void read_time_namespace_offsets() {
  const std::string table = read_file("/proc/self/timens_offsets");
  // The file describes the namespace of new children, which this process may not have entered.
  if (table.find_first_of("123456789") == std::string::npos ||
      read_link("/proc/self/ns/time") != read_link("/proc/self/ns/time_for_children"))
    return;
  ClockOffsets::monotonic.store(parse_clock_offset(table, "monotonic"));
  ClockOffsets::boot.store(parse_clock_offset(table, "boottime"));
}

}  // namespace sideband::detail
