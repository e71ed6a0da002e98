#include "views/export_views.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "model/samples.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/gzip.hpp"
#include "views/sorted_stacks.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

/// The format cannot escape a semicolon, so it becomes a colon.
std::string folded_name(std::string_view name) {
  std::string text = printable(name);
  std::replace(text.begin(), text.end(), ';', ':');
  return text;
}

/// The number of periods for a periodic kind, and otherwise the weight. Times stay in nanoseconds
/// here, so that short ones add up before they are rounded.
std::int64_t folded_count(const MergedProfile& merged, const Sample& sample) {
  if (!merged.kind.periodic) return sample.values.back();
  // A timer's sample may stand for several periods, and batches may differ in theirs.
  const std::int64_t period = merged.profile.period;
  if (period <= 0) return sample.values.front();
  return std::max<std::int64_t>(saturating_sum(sample.values.back(), period / 2) / period, 1);
}

/// The samples' stacks, as indexes into `names`, which are sorted.
SortedStacks folded_stacks(const Profile& profile, std::vector<std::string>& names) {
  std::map<std::string, std::uint32_t> ranks{{"[host]", 0}};
  std::vector<const std::uint32_t*> of_functions{&ranks[""]};
  for (const Function& function : profile.functions)
    of_functions.push_back(&ranks[folded_name(profile.at(function.name))]);
  const auto process_of = [&](const Sample& sample) -> const std::uint32_t* {
    if (!is_of_host(profile, sample)) return nullptr;
    return &ranks[folded_name(profile.label(sample, key::kThreadName))];
  };
  for (const Sample& sample : profile.samples) static_cast<void>(process_of(sample));
  for (auto& [name, rank] : ranks) {
    rank = static_cast<std::uint32_t>(names.size());
    names.push_back(name);
  }

  SortedStacks stacks;
  for (const Sample& sample : profile.samples) {
    if (const std::uint32_t* const process = process_of(sample)) {
      stacks.add_frame(ranks["[host]"]);
      stacks.add_frame(*process);
    }
    for (auto id = sample.locations.rbegin(); id != sample.locations.rend(); ++id) {
      const std::vector<Line>& lines = profile.at(*id).lines;
      for (auto line = lines.rbegin(); line != lines.rend(); ++line)
        stacks.add_frame(*of_functions[raw(line->function)]);
    }
    stacks.end_stack();
  }
  return stacks;
}

}  // namespace

Result<std::string> export_pprof(MergedProfile merged) {
  Profile& profile = merged.profile;
  for (const std::string& warning : health_warnings(merged)) {
    profile.comments.push_back(static_cast<StringId>(profile.strings.size()));
    profile.strings.push_back(printable(warning));
  }
  profile.extension.reset();
  std::string bytes = encode(profile);
  if (bytes.size() > INT32_MAX) return Error{"the profile is larger than pprof's limit of 2 GiB"};
  return gzip(std::move(bytes));
}

void write_folded(const MergedProfile& merged, const Write& write) {
  std::vector<std::string> names;
  const SortedStacks stacks = folded_stacks(merged.profile, names);
  const std::vector<std::uint32_t> order = stacks.order();
  const std::int64_t unit = measures_time(merged.kind) && !merged.kind.periodic ? 1000 : 1;
  for (auto next = order.begin(); next != order.end();) {
    const std::span<const std::uint32_t> stack = stacks.at(*next);
    std::int64_t count = 0;
    for (; next != order.end() && std::ranges::equal(stacks.at(*next), stack); ++next)
      count = saturating_sum(count, folded_count(merged, merged.profile.samples[*next]));
    std::string line;
    for (const std::uint32_t frame : stack)
      line.append(line.empty() ? "" : ";").append(names[frame]);
    write(concat(line, " ", std::to_string(saturating_sum(count, unit / 2) / unit), "\n"));
  }
}

}  // namespace sideband::tool
