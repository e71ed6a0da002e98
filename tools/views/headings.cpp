#include "views/headings.hpp"

#include <algorithm>
#include <set>

#include "model/kinds.hpp"
#include "views/kind_words.hpp"

namespace sideband::tool {
namespace {

std::string list_names(const std::set<std::string>& names, std::string_view plural,
                       std::size_t max_listed = 4) {
  if (names.size() > max_listed) return concat(std::to_string(names.size()), " ", plural);
  std::string list;
  for (const std::string& name : names) list += concat(list.empty() ? "" : ", ", name);
  return list;
}

/// A pprof file does not tell which of its stacks were cut.
bool knows_cuts(const Health& health) {
  return health.sampler != "pprof" && health.sampler != "gperftools";
}

Nanos process_cpu(const Health& health) {
  return Nanos{saturating_sum(health.process_user_cpu.count(), health.process_system_cpu.count())};
}

std::string describe_breakdown(const MergedProfile& merged, const Breakdown& breakdown) {
  if (is_cpu(merged.kind.id) && !merged.all_kernel_sampled && breakdown.kernel.empty()) {
    return merged.health.sampler != "perf" ? ": time in the kernel counts as its caller's"
                                           : ": user code only";
  }
  std::string text;
  for (const BreakdownColumn& column : measured_columns(merged, breakdown)) {
    const double share = percent((breakdown.*column.member).weight, breakdown.total.weight);
    text += concat(text.empty() ? ": " : ", ", format_percent(share), " ", column.title);
  }
  return text;
}

}  // namespace

bool has_paused(const MergedProfile& merged) {
  return std::any_of(merged.probes.begin(), merged.probes.end(),
                     [](const auto& probe) { return probe.second.paused != Nanos{}; });
}

std::string service_names(const MergedProfile& merged) {
  std::set<std::string> services;
  for (const ProcessName& process : merged.processes) services.insert(process.service);
  return list_names(services, "services");
}

std::string describe_recording(const MergedProfile& merged) {
  std::set<std::string> hosts;
  for (const ProcessName& process : merged.processes) hosts.insert(process.hostname);
  const std::size_t count = merged.processes.size();
  std::string who = concat(" (", counted(count, "process", "processes"),
                           count == kMaxListedProcesses ? " or more)" : ")");
  if (count == 1) {
    const std::uint32_t pid = merged.processes.begin()->pid;
    who = pid == 0 ? "" : concat(" (pid ", std::to_string(pid), ")");
  }
  hosts.erase("");
  const std::string when =
      is_snapshot(merged.kind) || merged.profile.duration == Nanos{}
          ? concat("as of ", format_utc(merged.ended))
          : concat(format_time(merged.profile.duration), " from ", format_utc(merged.profile.time));
  return concat(service_names(merged), who, hosts.empty() ? "" : " on ", list_names(hosts, "hosts"),
                ": ", when);
}

std::string describe_amount(const MergedProfile& merged, const Amount& amount) {
  std::string text = format_amount(merged.kind, amount);
  if (is_snapshot(merged.kind) || merged.profile.duration == Nanos{}) return text;
  if (has_paused(merged)) return concat(text, " between pauses");
  return concat(text, ", ", format_rate(merged.kind, amount, merged.profile.duration));
}

std::string describe_total(const MergedProfile& merged, const Summary& summary) {
  if (summary.scope == Scope::host)
    return concat("Other processes: ", describe_amount(merged, summary.host));
  if (!summary.service.empty())
    return concat(describe_amount(merged, summary.service),
                  describe_breakdown(merged, summary.breakdown));
  if (merged.selection) return "No samples of the service are selected.";
  // Ten periods would have left a sample.
  const Nanos cpu = process_cpu(merged.health);
  if (is_cpu(merged.kind.id) && cpu / 10 > Nanos{merged.profile.period})
    return concat("No samples of the service, although it used ", format_time(cpu),
                  " of CPU time.");
  return words_for(merged.kind).no_samples;
}

std::string describe_memory(const MergedProfile& merged, const Summary& summary) {
  const auto anonymous = static_cast<double>(merged.memory.anonymous_bytes);
  const double rest = anonymous - static_cast<double>(summary.service.weight);
  std::string text =
      concat("Resident ", format_bytes(static_cast<double>(merged.memory.resident_bytes)),
             ", of which no file backs ", format_bytes(anonymous));
  if (merged.selection && merged.selection->filters_samples) return text;
  return concat(
      text, rest >= 0 ? concat("; the live heap does not explain ", format_bytes(rest), " of that")
                      : "; part of the live heap is not resident");
}

std::string describe_selection(const MergedProfile& merged, const Summary& summary) {
  const bool host = summary.scope == Scope::host;
  const std::int64_t whole =
      (host ? merged.selection->whole_host : merged.selection->whole_service).weight;
  const std::string_view owner =
      is_snapshot(merged.kind) ? "the last snapshots' " : "the recording's ";
  const std::optional<Nanos> end = merged.selection->counted_back_from;
  return concat("Selected by ", merged.selection->flags,
                end ? concat(", counted back from the last batch at ", format_utc(*end)) : "", ": ",
                format_percent(percent(summary.breakdown.total.weight, whole)), " of ",
                host ? "other processes' " : owner, format_weight(merged.kind, whole),
                merged.kind.value ? " of " : " ", merged.kind.title);
}

std::string describe_choices(const MergedProfile& merged) {
  std::string text = list_types(merged.other_kinds);
  if (!merged.label_keys.empty()) {
    text += concat(text.empty() ? "" : "; ",
                   "labels for --by and --label: ", list_names(merged.label_keys, "keys", 12));
  }
  return text.empty() ? text : concat("Also recorded: ", text);
}

std::vector<std::string> describe_health(const MergedProfile& merged, const Summary& summary) {
  const Health& health = merged.health;
  const bool cpu = is_cpu(merged.kind.id);
  std::string sampling = counted(health.samples, "sample", "samples");
  const std::set<std::uint64_t>& rates = merged.rates_asked;
  const std::string asked = rates.size() > 1 ? concat(std::to_string(*rates.begin()), " to ",
                                                      std::to_string(*rates.rbegin()))
                                             : std::to_string(health.rate_asked);
  if (cpu) {
    sampling += concat(" by ", health.sampler, " at ",
                       merged.visible_cpu == Nanos{}
                           ? concat(asked, " Hz")
                           : concat(fixed(health.rate_achieved, 0), " Hz (asked ", asked, ")"));
  }
  sampling += concat(", ", std::to_string(total(health.samples_lost)), " lost");
  if (!summary.service.empty() && summary.scope == Scope::service &&
      merged.kind.id != BatchKind::request && knows_cuts(health)) {
    // Rounded down, so that 100% means all.
    const double whole = 100 - percent(summary.truncated.weight, summary.service.weight);
    sampling +=
        concat(", ", format_percent(static_cast<int>(whole * 10) / 10.0), " of stacks whole");
  }
  std::vector<std::string> lines{sampling};
  if (!cpu) return lines;
  const Nanos process = process_cpu(health);
  if (process != Nanos{}) {
    lines.push_back(concat("They cover ", fixed(percent(health.sampled_cpu, process), 0),
                           "% of the ", format_time(process),
                           " of CPU time that the kernel counted; the agent used ",
                           format_time(health.agent_cpu), " of that"));
  }
  if (!merged.any_host_sampled && !health.host_sampler.empty() && has_to_do_with_bpf(merged)) {
    lines.push_back(concat("The host's other BPF programs are sampled by ", health.host_sampler));
  }
  return lines;
}

Error missing_kind_error(const MergedProfile& merged) {
  const std::string others = list_types(merged.other_kinds);
  const std::string hint = words_for(merged.kind).how_to_record;
  return {concat("the recordings have no ", merged.kind.name, " samples",
                 others.empty() ? "" : "; they have ", others, hint.empty() ? "" : ". ", hint)};
}

}  // namespace sideband::tool
