#pragma once

#include <set>
#include <string>
#include <string_view>

#include "sideband/detail/format/kinds.hpp"
#include "util/console.hpp"

namespace sideband::tool {

// The tool takes names, units and aggregation from the table in sideband/detail/format/kinds.hpp,
// so a new row there needs no change here. This file names the few features that belong to one
// kind.

inline constexpr const ProfileKind& kCpuKind = *find_kind(BatchKind::cpu);
inline constexpr const ProfileKind& kProbeKind = *find_kind(BatchKind::probe);

/// CPU profiles also have the tables of BPF programs, a split into user, kernel and BPF time, and
/// a comparison with the CPU time that the kernel accounted.
constexpr bool is_cpu(BatchKind kind) noexcept { return kind == kCpuKind.id; }

/// Off-CPU stacks end in the scheduler, and each wait is either blocked or preempted.
constexpr bool is_off_cpu(BatchKind kind) noexcept { return kind == BatchKind::off_cpu; }

/// A report of probe hits starts with the table of probes.
constexpr bool is_probe(BatchKind kind) noexcept { return kind == kProbeKind.id; }

constexpr bool is_of_locks(BatchKind kind) noexcept {
  return kind == BatchKind::lock_wait || kind == BatchKind::lock_holder;
}

/// Each of its timed entries is one thread's wait, unless it is marked as an estimate.
constexpr bool is_of_waits(BatchKind kind) noexcept {
  return is_off_cpu(kind) || kind == BatchKind::lock_wait;
}

constexpr bool measures_time(const ProfileKind& kind) noexcept {
  return kind.weight().unit == "nanoseconds";
}

constexpr bool measures_bytes(const ProfileKind& kind) noexcept {
  return kind.weight().unit == "bytes";
}

constexpr bool is_snapshot(const ProfileKind& kind) noexcept {
  return kind.aggregation == Aggregation::snapshot;
}

/// As `--type` takes it. `kind` is in the table.
inline std::string_view type_name(BatchKind kind) { return find_kind(kind)->name; }

/// Such as "--type cpu, --type probe".
inline std::string list_types(const std::set<BatchKind>& kinds) {
  std::string list;
  for (const BatchKind kind : kinds)
    list += concat(list.empty() ? "" : ", ", "--type ", type_name(kind));
  return list;
}

}  // namespace sideband::tool
