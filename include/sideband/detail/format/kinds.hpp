#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sideband/detail/os/version.hpp"

// The kinds of profile. The agent, the upload protocols and the tool all read this table.

namespace sideband::detail {

/// Recordings store these numbers.
enum class BatchKind : std::uint32_t {
  cpu = 0,
  off_cpu = 1,
  probe = 2,
  alloc = 3,
  heap = 4,
  lock_wait = 5,
  lock_holder = 6,
  request = 7
};

/// As pprof names a sample's value.
struct SampleType {
  std::string_view name;
  std::string_view unit;  ///< `count`, `nanoseconds` or `bytes`.
};

/// How the batches of one process combine over time.
enum class Aggregation : std::uint8_t {
  sum,       ///< Each has what happened during its interval.
  snapshot,  ///< Each has the state at its end, so only the last one counts.
};

struct ProfileKind {
  BatchKind id;
  std::string_view name;   ///< As `--type` takes it.
  std::string_view title;  ///< What it measures, in a sentence.
  /// Each sample has a count, and most kinds add a value.
  SampleType count;
  std::optional<SampleType> value = {};
  Aggregation aggregation = Aggregation::sum;
  /// Samples are taken once in each period of the value's unit. Only then do other back ends get
  /// the count beside the value.
  bool periodic = false;
  /// The value is a time that differs from sample to sample, so batches store it for each.
  bool stores_durations = false;
  std::string_view pyroscope_name;  ///< Empty if only our collector gets the kind.
  /// For a kind that is not periodic, but that Go's profiles have. Back ends know it by this.
  std::optional<SampleType> period_type = {};

  [[nodiscard]] constexpr std::size_t value_count() const noexcept { return value ? 2 : 1; }
  /// The one that a sample is weighed by, which is its last.
  [[nodiscard]] constexpr SampleType weight() const noexcept { return value.value_or(count); }
};

inline constexpr std::array kProfileKinds{
    ProfileKind{.id = BatchKind::cpu,
                .name = "cpu",
                .title = "CPU time",
                .count = {"samples", "count"},
                .value = SampleType{"cpu", "nanoseconds"},
                .periodic = true,
                .pyroscope_name = "process_cpu"},
    ProfileKind{.id = BatchKind::off_cpu,
                .name = "off_cpu",
                .title = "off-CPU time",
                .count = {"waits", "count"},
                .value = SampleType{"off_cpu", "nanoseconds"},
                .stores_durations = true,
                .pyroscope_name = "off_cpu"},
    ProfileKind{.id = BatchKind::probe,
                .name = "probe",
                .title = "probe hits",
                .count = {"hits", "count"},
                .pyroscope_name = "probe"},
    ProfileKind{.id = BatchKind::alloc,
                .name = "alloc",
                .title = "allocated memory",
                .count = {"alloc_objects", "count"},
                .value = SampleType{"alloc_space", "bytes"},
                .pyroscope_name = "memory",
                .period_type = SampleType{"space", "bytes"}},
    ProfileKind{.id = BatchKind::heap,
                .name = "heap",
                .title = "live memory",
                .count = {"inuse_objects", "count"},
                .value = SampleType{"inuse_space", "bytes"},
                .aggregation = Aggregation::snapshot,
                .pyroscope_name = "memory",
                .period_type = SampleType{"space", "bytes"}},
    ProfileKind{.id = BatchKind::lock_wait,
                .name = "lock_wait",
                .title = "waiting for locks",
                .count = {"contentions", "count"},
                .value = SampleType{"delay", "nanoseconds"},
                .stores_durations = true,
                .pyroscope_name = "block",
                .period_type = SampleType{"contentions", "count"}},
    ProfileKind{.id = BatchKind::lock_holder,
                .name = "lock_holder",
                .title = "delay by lock holders",
                .count = {"contentions", "count"},
                .value = SampleType{"delay", "nanoseconds"},
                .stores_durations = true,
                .pyroscope_name = "mutex",
                .period_type = SampleType{"contentions", "count"}},
    ProfileKind{.id = BatchKind::request,
                .name = "request",
                .title = "time in requests",
                .count = {"requests", "count"},
                .value = SampleType{"wall", "nanoseconds"},
                .stores_durations = true,
                .pyroscope_name = ""},
};

/// Every interval has a batch of this kind. It carries the health of the agent as a whole, such as
/// its own cost and its uploads.
inline constexpr BatchKind kMainKind = BatchKind::cpu;

/// Null for a kind that a later release has added.
constexpr const ProfileKind* find_kind(BatchKind id) noexcept {
  for (const ProfileKind& kind : kProfileKinds) {
    if (kind.id == id) return &kind;
  }
  return nullptr;
}

}  // namespace sideband::detail
