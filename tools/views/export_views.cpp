#include "views/export_views.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/gzip.hpp"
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

std::string export_folded(const MergedProfile& merged) {
  const Profile& profile = merged.profile;
  std::vector<std::string> names{""};
  for (const Function& function : profile.functions) {
    names.push_back(folded_name(profile.at(function.name)));
  }
  std::map<std::string, std::int64_t> stacks;
  for (const Sample& sample : profile.samples) {
    std::string stack;
    if (profile.label(sample, key::kScope) == key::kHost) {
      stack = concat("[host];", folded_name(profile.label(sample, key::kThreadName)));
    }
    for (auto id = sample.locations.rbegin(); id != sample.locations.rend(); ++id) {
      const std::vector<Line>& lines = profile.at(*id).lines;
      for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
        stack.append(stack.empty() ? "" : ";").append(names[raw(line->function)]);
      }
    }
    std::int64_t& count = stacks[stack];
    count = saturating_sum(count, folded_count(merged, sample));
  }
  const std::int64_t unit = measures_time(merged.kind) && !merged.kind.periodic ? 1000 : 1;
  std::string text;
  for (const auto& [stack, count] : stacks) {
    text += concat(stack, " ", std::to_string(saturating_sum(count, unit / 2) / unit), "\n");
  }
  return text;
}

}  // namespace sideband::tool
