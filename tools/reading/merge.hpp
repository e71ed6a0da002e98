#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "reading/program_list.hpp"
#include "reading/range_set.hpp"
#include "reading/recordings.hpp"
#include "sideband/profile/model.hpp"

namespace sideband::tool {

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
  ProgramList programs;
  std::map<MappingId, std::size_t> program_of_mapping;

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

/// Which programs a merge keeps. A host may load millions that never cost anything.
enum class Listing : std::uint8_t { notable_programs, all_programs };

/// Merges the batches of one kind.
Merged merge_recordings(const std::vector<RecordingPath>& files, BatchKind kind,
                        Listing listing = Listing::notable_programs);

Merged merge_batches(const std::vector<Profile>& batches);

struct BpfFrame {
  const MergedProgram* program = nullptr;  ///< Null if the stack has no BPF frame.
  LocationId location{};
};

/// The frame that a sample is charged to: a program that interrupts another pays alone.
BpfFrame innermost_bpf_frame(const Merged& merged, const Sample& sample);

}  // namespace sideband::tool
