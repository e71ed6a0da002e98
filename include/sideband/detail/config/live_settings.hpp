#pragma once

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "sideband/detail/config/environment.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// The settings that can change while the agent runs.
struct LiveSettings {
  std::uint32_t hz = 0;
  bool off_cpu = false;
  std::uint64_t heap = 0;
  bool locks = false;

  static LiveSettings of(const Config& config) noexcept {
    return {config.hz, config.off_cpu, config.heap, config.locks};
  }

  [[nodiscard]] Nanos period() const noexcept { return Nanos{std::chrono::seconds{1}} / hz; }

  /// Whether all that `change` asks for holds.
  [[nodiscard]] bool follows(const SettingsChange& change) const noexcept {
    return *this == LiveSettings{change.hz.value_or(hz), change.off_cpu.value_or(off_cpu),
                                 change.heap.value_or(heap), change.locks.value_or(locks)};
  }

  bool operator==(const LiveSettings&) const = default;
};

inline constexpr std::chrono::hours kLongestChange{24};

/// Adds one setting, such as `SIDEBAND_HZ`, with its value as people type it.
inline Result<void> read_change(SettingsChange& change, std::string_view name,
                                std::string_view value) {
  if (!is_one_of(name, "SIDEBAND_HZ SIDEBAND_OFF_CPU SIDEBAND_HEAP SIDEBAND_LOCKS"))
    return Error{concat(printable(excerpt(name)),
                        " cannot change while the agent runs; SIDEBAND_HZ, SIDEBAND_OFF_CPU, "
                        "SIDEBAND_HEAP and SIDEBAND_LOCKS can"),
                 EINVAL};
  Config config;
  read_variable(config, name, unquote(value));
  if (!config.error.empty()) return Error{printable(config.error), EINVAL};
  if (name == "SIDEBAND_HZ") change.hz = config.hz;
  if (name == "SIDEBAND_OFF_CPU") change.off_cpu = config.off_cpu;
  if (name == "SIDEBAND_HEAP") change.heap = config.heap;
  if (name == "SIDEBAND_LOCKS") change.locks = config.locks;
  return {};
}

inline Result<void> validate(const SettingsChange& change) {
  if (change.duration.count() < 0 || change.duration > kLongestChange)
    return Error{"a change for a limited time may last at most a day", EINVAL};
  SettingsChange unused;
  const Result<void> rate =
      read_change(unused, "SIDEBAND_HZ", std::to_string(change.hz.value_or(1)));
  return rate ? read_change(unused, "SIDEBAND_HEAP", std::to_string(change.heap.value_or(0)))
              : rate;
}

}  // namespace sideband::detail
