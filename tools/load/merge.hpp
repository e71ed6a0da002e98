#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "filter/batch_filter.hpp"
#include "load/timeline.hpp"
#include "model/program_list.hpp"
#include "reading/recordings.hpp"
#include "sideband/detail/format/model.hpp"
#include "util/range_set.hpp"

namespace sideband::tool {

struct ProcessName {
  std::string service;
  std::string hostname;
  std::uint32_t pid = 0;

  auto operator<=>(const ProcessName&) const = default;
};

/// Many batches as one profile, whose size follows the distinct stacks and not the files.
struct MergedProfile {
  BatchKind kind = BatchKind::cpu;
  Profile profile;
  /// For each sample, the part that counts towards BPF programs' totals. It is less than the
  /// sample's value where another agent's samples of the host cover the same time.
  std::vector<Amount> for_programs;
  std::vector<double> wait_variances;  ///< Off-CPU, of each sample's weight.
  ProgramList programs;
  std::map<MappingId, std::size_t> program_of_mapping;

  std::map<std::string, ProbeRecord> probes;  ///< By name, with their times summed.
  std::set<ProcessName> processes;
  std::set<std::string> executables;
  RangeSet time;  ///< In nanoseconds since 1970.
  std::uint64_t batches = 0;
  Health health;
  Nanos visible_cpu{};  ///< The CPU time that the samplers were allowed to see.
  bool all_kernel_sampled = true;
  bool any_host_sampled = false;
  ReadTotals read;

  std::set<BatchKind> other_kinds;   ///< In the files, and not merged.
  std::set<std::string> label_keys;  ///< But for the built-in ones; also those that were dropped.
  std::optional<SelectionSummary> selection;  ///< If there was a selection.
  std::string unmatched;  ///< Why the selection is empty, where that was allowed.
  Timeline timeline;      ///< Empty unless it was asked for.
};

/// Which programs a merge keeps. A host may load millions that never cost anything.
enum class ProgramListing : std::uint8_t { notable_programs, all_programs };

/// Labels that a merge can add, to tell processes apart.
inline constexpr std::string_view kServiceLabel = "[service]";
inline constexpr std::string_view kPidLabel = "[pid]";

struct MergeOptions {
  BatchKind kind = BatchKind::cpu;
  ProgramListing listing = ProgramListing::notable_programs;
  /// Which to keep of the labels that would make the result grow without end: the ids of threads,
  /// spans and traces, and the two above.
  std::set<std::string, std::less<>> extra_labels = {};
  bool timeline = false;
  bool may_pick_nothing = false;  ///< Of batches that are selected by their time and process.
};

/// Merges what is selected of the batches of one kind. It fails if the selection matches nothing.
Result<MergedProfile> merge_selected(const std::vector<RecordingPath>& files,
                                     const Selection& selection, const MergeOptions& options);

/// Merges all batches of one kind.
MergedProfile merge_recordings(const std::vector<RecordingPath>& files, BatchKind kind,
                               ProgramListing listing = ProgramListing::notable_programs);

MergedProfile merge_batches(const std::vector<Profile>& batches);

struct BpfFrame {
  const MergedProgram* program = nullptr;  ///< Null if the stack has no BPF frame.
  LocationId location{};
};

/// The frame that a sample is charged to: a program that interrupts another pays alone.
BpfFrame innermost_bpf_frame(const MergedProfile& merged, const Sample& sample);

}  // namespace sideband::tool
