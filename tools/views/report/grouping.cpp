#include "views/report/grouping.hpp"

#include <algorithm>
#include <map>

#include "model/samples.hpp"

namespace sideband::tool {
namespace {

std::optional<std::string> group_of(const MergedProfile& merged, const Sample& sample,
                                    const Grouping& grouping) {
  if (!grouping.label.empty()) return find_label(merged.profile, sample, grouping.label);
  const MergedProgram* const program = innermost_bpf_frame(merged, sample).program;
  if (program == nullptr) return std::nullopt;
  return concat(program->info.name, " (id ", std::to_string(raw(program->info.id)), ")");
}

Error no_such_label(const MergedProfile& merged, const std::string& name) {
  constexpr std::size_t kMaxListed = 20;
  std::string choices = "thread, program, service, pid, scope";
  std::size_t listed = 0;
  for (const std::string& known : merged.label_keys) {
    if (++listed <= kMaxListed) choices += concat(", label:", known);
  }
  return {concat("no sample has the label ", name, "; --by takes ", choices,
                 listed > kMaxListed ? " and more" : "")};
}

}  // namespace

Grouping Grouping::named(std::string_view word) {
  const std::map<std::string_view, std::string_view> built_in{{"thread", key::kThreadName},
                                                              {"service", kServiceLabel},
                                                              {"pid", kPidLabel},
                                                              {"program", ""}};
  if (const auto known = built_in.find(word); known != built_in.end())
    return {std::string{word}, std::string{known->second}};
  if (word.starts_with("label:")) take_until(word, ':');
  return {std::string{word}, std::string{word}};
}

Result<GroupTable> group_samples(const MergedProfile& merged, const Grouping& grouping,
                                 Scope scope) {
  const std::string& label = grouping.label;
  const bool always =
      label.empty() || is_built_in_label(label) || label == kServiceLabel || label == kPidLabel;
  GroupTable table{grouping, {}, {}};
  std::map<std::optional<std::string>, Breakdown> groups;
  for (const Sample& sample : merged.profile.samples) {
    if (label != key::kScope && scope_of(merged.profile, sample) != scope) continue;
    table.whole += amount_of(sample);
    groups[group_of(merged, sample, grouping)].add(merged, sample);
  }
  if (!always && !merged.label_keys.contains(label) && groups.size() == groups.count(std::nullopt))
    return no_such_label(merged, label);
  for (const auto& [value, breakdown] : groups) table.rows.push_back({value, breakdown});
  sort_rows(table.rows, [](const GroupRow& row) {
    return std::pair{row.value.has_value(), row.breakdown.total.weight};
  });
  return table;
}

}  // namespace sideband::tool
