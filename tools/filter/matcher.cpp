#include "filter/matcher.hpp"

#include <algorithm>
#include <array>

#include "filter/patterns.hpp"
#include "model/samples.hpp"

namespace sideband::tool {
namespace {

std::string list_most_common(const std::map<std::string, std::int64_t>& seen) {
  constexpr std::size_t kMaxListed = 10;
  std::vector<std::pair<std::string, std::int64_t>> sorted{seen.begin(), seen.end()};
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const auto& left, const auto& right) { return left.second > right.second; });
  std::string list;
  for (std::size_t index = 0; index < std::min(sorted.size(), kMaxListed); ++index) {
    list += concat(index == 0 ? "" : ", ", sorted[index].first);
  }
  return seen.empty() ? "none" : concat(list, seen.size() > kMaxListed ? " and more" : "");
}

}  // namespace

void Matcher::remember(WeightByValue& seen, const std::string& value, std::int64_t weight) const {
  constexpr std::size_t kMaxRemembered = 4096;
  constexpr std::size_t kMaxLength = 100;
  if (matched_) return;
  const std::string shown = value.size() > kMaxLength ? value.substr(0, kMaxLength) + "..." : value;
  if (seen.size() >= kMaxRemembered && !seen.contains(shown)) return;
  std::int64_t& sum = seen[shown];
  sum = saturating_sum(sum, weight);
}

bool Matcher::test(const std::string& value, std::int64_t weight) {
  const bool passes = matches_glob(filter_.pattern, value);
  matched_ = matched_ || passes;
  remember(values_, value, weight);
  return passes;
}

bool Matcher::test_labels(const Profile& batch, const Sample& sample) {
  const std::int64_t weight = sample.values.back();
  if (filter_.field == Filter::Field::scope) {
    return test(std::string{is_of_host(batch, sample) ? key::kHost : key::kSelf}, weight);
  }
  if (filter_.field == Filter::Field::thread) {
    if (find_label(batch, sample, key::kThreadId) == filter_.pattern) return matched_ = true;
    return test(std::string{batch.label(sample, key::kThreadName)}, weight);
  }
  for (const SampleLabel& label : sample.labels) {
    if (batch.at(label.key) == filter_.key) return test(label_text(batch, label), weight);
    remember(keys_, batch.at(label.key), weight);
  }
  return false;
}

void Matcher::mark_functions(const Profile& batch, std::vector<bool>& passed) {
  std::vector<bool> functions{false};
  for (const Function& function : batch.functions) {
    functions.push_back(matches_function(filter_.pattern, batch.at(function.name)));
  }
  const auto matches = [&](LocationId id) {
    const std::vector<Line>& lines = batch.at(id).lines;
    return std::any_of(lines.begin(), lines.end(),
                       [&](const Line& line) -> bool { return functions[raw(line.function)]; });
  };
  for (std::size_t index = 0; index < passed.size(); ++index) {
    const Sample& sample = batch.samples[index];
    if (std::any_of(sample.locations.begin(), sample.locations.end(), matches)) {
      matched_ = true;
      passed[index] = true;
    } else if (!matched_ && !sample.locations.empty()) {
      const std::size_t depth = self_depth(sample.locations, batch.extension->kind,
                                           [&](LocationId id) { return code_kind(batch, id); });
      remember(values_, brief_name(batch.name(sample.locations[depth])), sample.values.back());
    }
  }
}

bool Matcher::mark_process(const Profile& batch, std::vector<bool>& passed) {
  const bool own = test(std::to_string(batch.extension->process.pid), 1);
  bool any = own;
  for (std::size_t index = 0; index < passed.size(); ++index) {
    const std::uint32_t child = child_of(batch, batch.samples[index]);
    if (child == 0 ? own : test(std::to_string(child), 1)) {
      passed[index] = true;
      any = true;
    }
  }
  return any;
}

bool Matcher::mark(const Profile& batch, std::vector<bool>& passed) {
  const ProcessInfo& process = batch.extension->process;
  if (filter_.field == Filter::Field::service) return test(process.service, 1);
  if (filter_.field == Filter::Field::pid) return mark_process(batch, passed);
  if (filter_.field == Filter::Field::function) {
    mark_functions(batch, passed);
    return true;
  }
  for (std::size_t index = 0; index < passed.size(); ++index) {
    if (test_labels(batch, batch.samples[index])) passed[index] = true;
  }
  return true;
}

std::string Matcher::no_match_message() const {
  constexpr std::array<std::string_view, 6> kPlurals{"services", "pids",   "threads",
                                                     "values",   "scopes", "hottest functions"};
  const bool unknown_key = filter_.field == Filter::Field::label && values_.empty();
  return concat(flag_text(filter_), " matches nothing; ",
                unknown_key ? "label keys" : kPlurals[raw(filter_.field)], ": ",
                list_most_common(unknown_key ? keys_ : values_));
}

}  // namespace sideband::tool
