#include "views/report/probe_views.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model/samples.hpp"
#include "sideband/detail/elf/demangle.hpp"
#include "util/numbers.hpp"
#include "views/frames.hpp"
#include "views/summary.hpp"

namespace sideband::tool {
namespace {

using HitCounts = std::map<std::string, std::int64_t>;

ProbeSummary::ValueCounts sorted_by_hits(const HitCounts& counts) {
  ProbeSummary::ValueCounts entries{counts.begin(), counts.end()};
  std::stable_sort(entries.begin(), entries.end(),
                   [](const auto& left, const auto& right) { return left.second > right.second; });
  return entries;
}

/// Empty unless all values are numbers. A value past the cap on distinct values is stored as
/// `[overflow]`, so it could be anything.
std::vector<std::string> quantiles_of(const HitCounts& values) {
  constexpr std::size_t kMaxWithoutQuantiles = 5;
  std::multimap<double, const HitCounts::value_type*> numbers;
  double all = 0;
  for (const auto& entry : values) {
    double number = 0;
    const char* const end = entry.first.data() + entry.first.size();
    if (entry.first.starts_with("[unavailable")) continue;
    if (std::from_chars(entry.first.data(), end, number).ptr != end || std::isnan(number))
      return {};
    numbers.emplace(number, &entry);
    all += static_cast<double>(entry.second);
  }
  std::vector<std::string> quantiles;
  for (const double share : {0.0, 0.5, 0.99, 1.0}) {
    double below = 0;
    const auto found = std::find_if(numbers.begin(), numbers.end(), [&](const auto& at) {
      return (below += static_cast<double>(at.second->second)) >= share * all;
    });
    if (numbers.size() > kMaxWithoutQuantiles && found != numbers.end())
      quantiles.push_back(found->second->first);
  }
  return quantiles;
}

std::optional<double> rate_of(const MergedProfile& merged, const ProbeSummary& probe) {
  if (merged.selection) {
    const auto& errors = merged.selection->coverage_error;
    const auto error = errors.find(probe.record.name);
    if (error != errors.end() && error->second > probe.record.covered / 10) return std::nullopt;
  }
  return rate_over(static_cast<std::uint64_t>(probe.hits), probe.record.covered);
}

std::string probe_details(const ProbeSummary& probe, const TextLayout& layout) {
  const std::size_t limit = layout.rows.value_or(5);
  Table table{{{"hits", Table::Fit::number},
               {"share", Table::Fit::number},
               {"what", layout.fit(Table::Fit::text)},
               {"value", layout.fit(Table::Fit::text)}}};
  const auto add = [&](const std::string& what, const ProbeSummary::ValueCounts& entries,
                       bool functions) {
    const auto add_row = [&](const std::string& value, std::int64_t hits) {
      table.add({std::to_string(hits), format_percent(percent(hits, probe.hits)), what, value});
    };
    std::int64_t others = 0;
    for (std::size_t index = 0; index < entries.size(); ++index) {
      const auto& [value, hits] = entries[index];
      if (index < limit) add_row(functions && !layout.full_names ? brief_name(value) : value, hits);
      if (index >= limit) others = saturating_sum(others, hits);
    }
    if (entries.size() > limit)
      add_row(concat("(", std::to_string(entries.size() - limit), " more)"), others);
  };
  add("called from", probe.callers, true);
  std::string quantile_lines;
  for (const ProbeSummary::Argument& argument : probe.arguments) {
    add(argument.name, argument.values, false);
    if (argument.quantiles.size() != 4) continue;
    quantile_lines += wrap(
        concat(argument.name, ": least ", argument.quantiles[0], ", median ", argument.quantiles[1],
               ", 99th percentile ", argument.quantiles[2], ", most ", argument.quantiles[3]),
        "  ", layout.width);
  }
  return concat("\n",
                wrap(concat("Probe ", probe.record.name, ": callers and values"), "", layout.width),
                table.render(layout.width), quantile_lines);
}

}  // namespace

std::vector<ProbeSummary> summarize_probes(const MergedProfile& merged) {
  const Profile& profile = merged.profile;
  FrameTable frames{FrameTable::Match::same_module};
  FrameStacks stacks = frames.add(merged);
  std::vector<ProbeSummary> probes;
  for (const auto& [name, record] : merged.probes) {
    ProbeSummary probe{record};
    HitCounts callers;
    std::map<std::string, HitCounts> values;
    for (const Sample& sample : profile.samples) {
      if (profile.label(sample, key::kProbe) != name) continue;
      const auto count = [&](std::int64_t& sum) {
        sum = saturating_sum(sum, sample.values.front());
      };
      count(probe.hits);
      const std::vector<std::uint32_t>& stack = stacks.of(sample);
      // Without lines, an inlined site has no frame of its own.
      const bool frameless = !profile.label(sample, key::kInlinedSite).empty() && !stack.empty() &&
                             profile.at(sample.locations.front()).lines.size() == 1;
      if (frameless || stack.size() > 1)
        count(callers[frames.all()[stack[frameless ? 0 : 1]].name]);
      for (const std::string& argument : record.arguments) {
        if (const auto value = find_label(profile, sample, argument))
          count(values[argument][*value]);
      }
    }
    probe.rate = rate_of(merged, probe);
    probe.callers = sorted_by_hits(callers);
    for (const std::string& argument : record.arguments)
      probe.arguments.push_back(
          {argument, sorted_by_hits(values[argument]), quantiles_of(values[argument])});
    probes.push_back(std::move(probe));
  }
  return probes;
}

std::string probes_text(const std::vector<ProbeSummary>& probes, const TextLayout& layout) {
  if (probes.empty()) return {};
  using Fit = Table::Fit;
  Table table{{{"hits", Fit::number},
               {"a second", Fit::number},
               {"covered", Fit::number},
               {"paused", Fit::number},
               {"sites", Fit::number},
               {"definition", layout.fit(Fit::text)}}};
  std::string details;
  for (const ProbeSummary& probe : probes) {
    const ProbeRecord& record = probe.record;
    table.add({std::to_string(probe.hits),
               probe.rate ? fixed(*probe.rate, *probe.rate < 100 ? 1 : 0) : "?",
               probe.rate ? format_time(record.covered) : "?",
               probe.rate ? format_time(record.paused) : "?", std::to_string(record.sites),
               record.definition});
    if (probe.hits != 0) details += probe_details(probe, layout);
  }
  return concat("\nProbes\n", table.render(layout.width), details);
}

}  // namespace sideband::tool
