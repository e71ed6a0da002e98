#pragma once

#include <chrono>
#include <cstdlib>
#include <string>
#include <string_view>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// Sets `ClockOffsets`. An `Instant` from before the first call cannot be compared with later ones.
inline void read_time_namespace_offsets() {
  const std::string table = read_file("/proc/self/timens_offsets");
  // It describes the namespace of children, which the process may not have entered.
  if (table.find_first_of("123456789") == std::string::npos ||
      read_link("/proc/self/ns/time") != read_link("/proc/self/ns/time_for_children"))
    return;
  for (std::string_view line : split(table, '\n')) {
    const std::string_view clock = take_until(line, ' ');
    const std::string numbers{line};
    char* rest = nullptr;
    const std::chrono::seconds seconds{std::strtoll(numbers.c_str(), &rest, 10)};
    const Nanos offset = seconds + Nanos{std::strtoll(rest, nullptr, 10)};
    if (clock == "monotonic") ClockOffsets::monotonic.store(offset);
    if (clock == "boottime") ClockOffsets::boot.store(offset);
  }
}

}  // namespace sideband::detail
