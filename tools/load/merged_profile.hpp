#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "filter/batch_filter.hpp"
#include "load/timeline.hpp"
#include "model/kinds.hpp"
#include "model/program_list.hpp"
#include "reading/recordings.hpp"
#include "util/range_set.hpp"

namespace sideband::tool {

struct ProcessName {
  std::string service;
  std::string hostname;
  std::uint32_t pid = 0;

  static ProcessName of(const Profile& batch) {
    const Extension& extension = *batch.extension;
    return {extension.process.service, extension.host.hostname, extension.process.pid};
  }

  auto operator<=>(const ProcessName&) const = default;
};

/// Many batches as one profile. Its size depends on the number of distinct stacks, and not on the
/// size of the files.
struct MergedProfile {
  ProfileKind kind = kCpuKind;
  Profile profile;
  /// For each sample, the part that counts towards BPF programs' totals. It is less than the
  /// sample's value where another agent's samples of the host cover the same time.
  std::vector<Amount> for_programs;
  std::vector<double> variances;  ///< By sample. Empty where they follow from the values.
  ProgramList programs;
  std::map<MappingId, std::size_t> program_of_mapping;

  std::map<std::string, ProbeRecord> probes;  ///< By name, with their times summed.
  std::set<ProcessName> processes;
  std::set<std::string> executables;
  RangeSet time;  ///< In nanoseconds since 1970.
  Nanos ended{};  ///< Likewise, of the last batch.
  Nanos first_ended = Nanos::max();
  std::uint64_t batches = 0;
  std::set<std::uint64_t> rates_asked;
  Health health;
  ProcessMemory memory;  ///< The sums over the snapshots of a heap.
  Nanos visible_cpu{};   ///< The CPU time that the samplers were allowed to see.
  bool all_kernel_sampled = true;
  bool any_host_sampled = false;
  bool any_imported = false;
  ReadTotals read;

  std::set<BatchKind> other_kinds;  ///< In the files, and not merged.
  std::set<std::string>
      label_keys;  ///< Without the built-in keys, but with those that merging dropped.
  std::optional<SelectionSummary> selection;  ///< If there was a selection.
  std::string unmatched;                      ///< Why nothing matched, under `allow_no_samples`.
  Timeline timeline;                          ///< Empty unless it was asked for.
};

/// A merge lists no more processes than this, since a service may fork for every request.
inline constexpr std::size_t kMaxListedProcesses = 10'000;

/// Labels that a merge can add, to tell processes apart.
inline constexpr std::string_view kServiceLabel = "[service]";
inline constexpr std::string_view kPidLabel = key::kPid;

/// Whether any program but the agent's own has cost anything, or was loaded by the service.
inline bool has_to_do_with_bpf(const MergedProfile& merged) {
  const auto is_service = [&](const ProcessRef& process) {
    return std::any_of(merged.processes.begin(), merged.processes.end(),
                       [&](const ProcessName& at) { return at.pid == process.pid; });
  };
  const std::vector<MergedProgram>& all = merged.programs.all();
  return std::any_of(all.begin(), all.end(), [&](const MergedProgram& program) {
    return !is_of_the_agent(program.info) &&
           (program.cost() != Nanos{} || (program.loader && is_service(*program.loader)) ||
            std::any_of(program.holders.begin(), program.holders.end(), is_service));
  });
}

struct BpfFrame {
  const MergedProgram* program = nullptr;  ///< Null if the stack has no BPF frame.
  LocationId location{};
};

/// The BPF frame that a sample is charged to. If one program interrupts another, only the inner one
/// is charged.
inline BpfFrame innermost_bpf_frame(const MergedProfile& merged, const Sample& sample) {
  for (const LocationId id : sample.locations) {
    const auto program = merged.program_of_mapping.find(merged.profile.at(id).mapping);
    if (program != merged.program_of_mapping.end())
      return {&merged.programs.all()[program->second], id};
  }
  return {};
}

}  // namespace sideband::tool
