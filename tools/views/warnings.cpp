#include "views/warnings.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "util/numbers.hpp"
#include "views/program_views.hpp"
#include "views/summary.hpp"
#include "views/symbol_advice.hpp"

namespace sideband::tool {
namespace {

/// A reason that this version does not know is shown by its name.
std::string explain(const std::string& reason) {
  using Meaning = std::pair<std::string_view, std::string_view>;
  constexpr std::array<Meaning, 54> kMeanings{{
      {"stack_size", "deeper than the copy, which grows to 256 KiB after the first few"},
      {"stack_unreadable", "the kernel could not copy the stack"},
      {"signal_stack", "in a handler on an alternate signal stack"},
      {"no_unwind_info", "in code without unwind tables or frame pointers"},
      {"unreadable_module", "in a library whose file is gone, or past RLIMIT_NOFILE"},
      {"unknown_code", "in code that belongs to no known file"},
      {"bad_frame", "the unwind tables did not match the stack"},
      {"perf_stack_size", "deeper than perf's copy; raise it with --call-graph dwarf,65528"},
      {"frame_pointers", "perf's frame pointers led to no root; --call-graph dwarf needs none"},
      {"no_call_graph", "perf recorded none; add --call-graph dwarf"},
      {"lost_by_perf", "perf fell behind; raise its --mmap-pages"},
      {"too_deep", "more frames than the agent keeps"},
      {"ring_full", "the agent fell behind; sample less often"},
      {"host_ring_full", "records of other processes, most of them outside BPF"},
      {"queue_full", "writing fell behind"},
      {"write_failed", "the disk could not be written"},
      {"side_band_late", "BPF programs were not listed in time"},
      {"heap_blocks_missed", "sampled blocks are missing from the live heap; raise SIDEBAND_HEAP"},
      {"lock_holders_missed",
       "sampled waits have no holder, since too many locks were contended at once"},
      {"timer_stopped", "deep stacks were left to a timer that had stopped"},
      {"malformed", "records that could not be parsed"},
      {"throttled", "times the kernel paused sampling; lower SIDEBAND_HZ"},
      {"threads_blocking_signal", "threads block the timers' signal, and so are not sampled"},
      {"threads_without_timer", "threads got no timer; raise RLIMIT_SIGPENDING"},
      {"names_skipped", "last batches have unnamed frames, since exit could wait no longer"},
      {"programs_unread", "BPF programs were gone or off limits when read, so have only a name"},
      {"programs_unplaced", "BPF programs could not be located, so are not in the BPF tables"},
      {"programs_unlisted", "BPF programs came and went too fast to be listed"},
      {"holders_incomplete", "searches for programs' holders ran out of time"},
      {"memory_full", "an outage outlasted the memory; set SIDEBAND_DIR"},
      {"deleted", "an outage outlasted SIDEBAND_MAX_DISK"},
      {"refused", "the server refused them; the agent's log has its words"},
      {"gave_up", "they kept failing while others arrived"},
      {"parts_refused", "they arrived without their programs' code"},
      {"unreadable", "they could not be converted"},
      {"program_records_lost", "bursts of BPF load records were lost"},
      {"cpus_late", "CPUs came online, and were sampled only after a moment"},
      {"labels_unknown", "samples lost their labels, and show labels=[unknown]"},
      {"labels_capped", "samples had a label past the limits, which shows as [overflow]"},
      {"label_changes_lost", "label changes found no buffer, so samples may lack labels"},
      {"lines_skipped", "modules got no source lines: too large, or no time at exit"},
      {"jit_names_capped",
       "batches lack names of generated code: a process has over 200,000 functions"},
      {"hit_burst", "hits came faster than their stacks could be read"},
      {"hit_ring_full", "hits came faster than they could be read"},
      {"switch_ring_full", "records of context switches, so waits are missing"},
      {"samples_lost", "its samples were lost"},
      {"timers_ruled_out",
       "it forbids the timers or resets their signal, and perf events do not see all"},
      {"signal_blocked", "threads block the timers' signal, and perf events do not see all"},
      {"too_many_users", "the service has processes of more than four users"},
      {"no_timer", "threads got no timer; raise RLIMIT_SIGPENDING"},
      {"no_events", "threads got no perf events; raise RLIMIT_NOFILE"},
      {"short_tasks",
       "threads or children ended between samples; SIDEBAND_ARRANGEMENT=auto sees them"},
      {"restarting", "the agent was starting again, after a drop of privileges"},
      {"not_reached", "the sampler did not reach it, for a reason that the agent cannot see"},
  }};
  const auto* const known = std::find_if(kMeanings.begin(), kMeanings.end(),
                                         [&](const Meaning& at) { return at.first == reason; });
  return known == kMeanings.end() ? reason : concat(known->second, " [", reason, "]");
}

/// Names the processes with the largest gaps, from a hundredth of all CPU time.
void add_process_gaps(const MergedProfile& merged, std::vector<std::string>& found) {
  constexpr std::size_t kMaxNamed = 5;
  std::vector<UnsampledCpu> gaps = merged.health.unsampled;
  std::erase_if(gaps, [&](const UnsampledCpu& gap) { return gap.cpu < merged.visible_cpu / 100; });
  sort_rows(gaps, [](const UnsampledCpu& gap) { return gap.cpu; });
  gaps.resize(std::min(gaps.size(), kMaxNamed));
  for (const UnsampledCpu& gap : gaps) {
    const std::string who = gap.pid != 0
                                ? concat(gap.process, " (pid ", std::to_string(gap.pid), ")")
                                : concat("processes named ", gap.process);
    found.push_back(
        concat(format_time(gap.cpu), " in ", who, " has no samples: ", explain(gap.reason)));
  }
}

/// Warns if there are few samples, or if they differ from the CPU time that the kernel accounted.
void add_cpu_warnings(const MergedProfile& merged, std::vector<std::string>& found) {
  const Health& health = merged.health;
  if (has_to_do_with_bpf(merged)) {
    for (const std::string& warning : program_warnings(merged)) found.push_back(warning);
  }

  // A gap under 10%, or under twenty samples, can be the sampler's rounding.
  const Nanos gap = merged.visible_cpu - health.sampled_cpu;
  if (percent(gap, merged.visible_cpu) > 10 && gap / 20 > Nanos{merged.profile.period})
    found.push_back(concat(format_time(gap), " of CPU time has no samples"));
  add_process_gaps(merged, found);
  if (percent(-gap, merged.visible_cpu) > 10 && -gap / 20 > Nanos{merged.profile.period}) {
    found.push_back(concat("the samples stand for ", format_time(-gap),
                           " more than the kernel counted; time that a hypervisor takes from a "
                           "running thread is the usual cause"));
  }
  std::int64_t selected = 0;
  for (const Sample& sample : merged.profile.samples)
    selected = saturating_sum(selected, sample.values.front());
  const auto samples = merged.selection ? static_cast<std::uint64_t>(selected) : health.samples;
  if (samples != 0 && samples < 100) {
    found.push_back(concat("so few samples give only rough shares; run longer",
                           merged.any_imported ? "" : " or raise SIDEBAND_HZ"));
  }
}

void add_wait_warnings(const Profile& profile, std::vector<std::string>& found) {
  const auto has_frame = [&](std::string_view name) {
    return std::any_of(profile.samples.begin(), profile.samples.end(), [&](const Sample& sample) {
      return !sample.locations.empty() && profile.name(sample.locations.back()) == name;
    });
  };
  if (has_frame(kNoStackName)) {
    found.emplace_back("waits under [no stack] have only a length: their stacks need CAP_PERFMON");
  }
  if (has_frame(kUnsampledName)) {
    found.emplace_back("waits under [unsampled] were measured, but their stacks were not taken");
  }
}

}  // namespace

bool samples_disagree(const MergedProfile& merged, const MergedProgram& program) {
  if (!program.counters || !merged.any_host_sampled) return false;
  // With a gap of twenty samples or more, a factor of two is over four standard errors.
  const auto [low, high] = std::minmax({program.total.time(), program.counters->time});
  return low < high / 2 && (high - low) / 20 > Nanos{merged.profile.period};
}

std::vector<std::string> program_warnings(const MergedProfile& merged) {
  constexpr std::size_t kMaxNamed = 5;
  std::vector<std::string> found;
  std::string unseen;
  std::size_t unseen_count = 0;
  for (const MergedProgram* program : by_cost(merged.programs)) {
    const std::string name =
        concat(program->info.name, " (id ", std::to_string(raw(program->info.id)), ")");
    if (samples_disagree(merged, *program) && found.size() < kMaxNamed) {
      const bool missed = program->counters->time > program->total.time();
      found.push_back(
          concat(name, ": the kernel counted ", format_time(program->counters->time),
                 " and the samples show ", format_time(program->total.time()), "; ",
                 missed ? "they miss time with interrupts off, and the count includes tail calls"
                        : "the counters ran for only part of the time, or it is tail-called"));
    }
    if (may_run_with_interrupts_off(program->info) && ++unseen_count <= kMaxNamed)
      unseen += concat(unseen.empty() ? "" : ", ", name);
  }
  if (unseen_count != 0 && !merged.health.bpf_counters && merged.health.event != "cycles") {
    found.push_back(concat("samples may miss programs that run with interrupts off: ", unseen,
                           unseen_count > kMaxNamed
                               ? concat(" and ", std::to_string(unseen_count - kMaxNamed), " more")
                               : "",
                           "; SIDEBAND_BPF_STATS=on measures them"));
  }
  if (unseen_count != 0 && merged.health.arrangement == "cpus") {
    found.emplace_back(
        "events were on whole CPUs, which miss kprobe and tracepoint programs under the service's "
        "own threads; SIDEBAND_ARRANGEMENT=threads sees them");
  }
  return found;
}

std::vector<std::string> health_warnings(const MergedProfile& merged) {
  const Health& health = merged.health;
  std::vector<std::string> found = health.notes;
  for (const ReasonCount& lost : health.samples_lost) {
    found.push_back(
        concat(counted(lost.count, "sample", "samples"), " lost: ", explain(lost.reason)));
  }
  for (const ReasonCount& cut : health.stacks_cut) {
    found.push_back(concat(counted(cut.count, "stack", "stacks"), " cut: ", explain(cut.reason)));
  }
  for (const ReasonCount& drop : health.uploads.dropped) {
    found.push_back(
        concat(counted(drop.count, "upload", "uploads"), " dropped: ", explain(drop.reason)));
  }
  // BPF loaders probe the kernel's features with programs that live for microseconds. An unread
  // program is only worth a warning if it was sampled.
  const bool sampled_unread = std::any_of(
      merged.programs.all().begin(), merged.programs.all().end(),
      [](const auto& program) { return program.total.samples != 0 && !program.info.info_read; });
  for (const ReasonCount& gap : health.gaps) {
    if (gap.reason == "programs_unread" && !sampled_unread) continue;
    found.push_back(concat(std::to_string(gap.count), " ", explain(gap.reason)));
  }
  if (is_cpu(merged.kind.id)) add_cpu_warnings(merged, found);
  if (is_cpu(merged.kind.id)) {
    for (std::string& advice : symbol_advice(merged.profile)) found.push_back(std::move(advice));
  }
  if (is_off_cpu(merged.kind.id)) add_wait_warnings(merged.profile, found);
  for (const auto& [name, probe] : merged.probes) {
    if (probe.paused == Nanos{}) continue;
    found.push_back(concat("probe ", name, " was past its budget for ", format_time(probe.paused),
                           ", so its hits cover only ", format_time(probe.covered),
                           "; budget= raises it"));
  }

  const ReadTotals& read = merged.read;
  if (read.missing_batches != 0) {
    found.push_back(concat(counted(read.missing_batches, "batch is", "batches are"),
                           " missing from the middle of the recording"));
  }
  if (read.damaged_files + read.unreadable_files != 0) {
    found.push_back(concat(counted(read.damaged_files + read.unreadable_files, "file", "files"),
                           " could not be read in full"));
  }
  return found;
}

}  // namespace sideband::tool
