#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "reading/range_set.hpp"
#include "reading/recordings.hpp"
#include "sideband/profile/model.hpp"

namespace sideband::tool {

/// A number of samples, and the CPU time that they stand for.
struct Amount {
  std::int64_t samples = 0;
  Nanos cpu{};

  Amount& operator+=(const Amount& other) noexcept {
    samples = saturating_sum(samples, other.samples);
    cpu = Nanos{saturating_sum(cpu.count(), other.cpu.count())};
    return *this;
  }
};

struct MergedProgram {
  ProgramInfo info;
  std::string hostname;
};

struct ProcessName {
  std::string service;
  std::string hostname;
  std::uint32_t pid = 0;

  auto operator<=>(const ProcessName&) const = default;
};

/// Many batches as one profile, whose size follows the distinct stacks and not the files.
struct Merged {
  Profile profile;
  /// For each sample, the part that counts towards BPF programs' totals. It is less than the
  /// sample's value where another agent's samples of the host cover the same time.
  std::vector<Amount> for_programs;
  std::map<MappingId, MergedProgram> programs;

  std::set<ProcessName> processes;
  std::set<std::string> executables;
  RangeSet time;  ///< In nanoseconds since 1970.
  std::uint64_t batches = 0;
  Health health;
  Nanos visible_cpu{};  ///< The CPU time that the samplers were allowed to see.
  bool all_kernel_sampled = true;
  bool any_host_sampled = false;
  ReadTotals read;
};

/// Merges the batches of one kind.
Merged merge_recordings(const std::vector<RecordingPath>& files, BatchKind kind);

}  // namespace sideband::tool
