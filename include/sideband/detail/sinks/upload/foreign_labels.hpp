#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/format/model.hpp"
#include "sideband/detail/labels/label_log.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Whether a label is a span's or a trace's id in hex. Back ends store those apart from series.
inline bool is_trace_link(std::string_view name, std::string_view value) noexcept {
  const bool hex = value.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
  return hex && ((name == key::kSpanId && value.size() == 16) ||
                 (name == key::kTraceId && value.size() == 32));
}

/// The samples' own labels, as few as other back ends need them: each combination is a series
/// there, and a series has at most 30 labels.
class ForeignLabels {
 public:
  using Set = std::vector<std::pair<std::string_view, std::string_view>>;

  /// The batch is a checked one, and outlives this object.
  ForeignLabels(const Profile& batch, bool probe_arguments) : batch_{&batch} {
    constexpr std::size_t kRoom = 20;  // After those that every series has.
    for (const ProbeRecord& probe : batch.extension->probes) {
      if (!probe_arguments) withheld_.insert(probe.arguments.begin(), probe.arguments.end());
    }
    std::map<std::string_view, std::int64_t> by_key;
    for (const Sample& sample : batch.samples) {
      for (const auto& [name, value] : series_of(sample))
        by_key[name] = saturating_sum(by_key[name], sample.values.back());
    }
    const auto kept =
        heaviest(by_key, kRoom - std::min(kRoom, batch.extension->process.labels.size()));
    for (const auto& [name, weight] : by_key) {
      if (!kept.contains(name)) withheld_.insert(name);
    }
    std::map<Set, std::int64_t> by_set;
    for (const Sample& sample : batch.samples) {
      std::int64_t& weight = by_set[series_of(sample)];
      weight = saturating_sum(weight, sample.values.back());
    }
    kept_sets_ = heaviest(by_set, kMaxSets);
  }

  /// With its trace links.
  [[nodiscard]] Set of(const Sample& sample) const {
    Set labels = series_of(sample);
    if (!kept_sets_.contains(labels)) {
      for (auto& [name, value] : labels)
        value = name == key::kWait || name == key::kProbe ? value : kOverflowValue;
    }
    for (const std::string_view name : {key::kSpanId, key::kTraceId}) {
      if (const std::string_view id = batch_->label(sample, name);
          is_trace_link(name, id) && !withheld_.contains(name))
        labels.emplace_back(name, id);
    }
    return labels;
  }

 private:
  static constexpr std::size_t kMaxSets = 256;

  template <class Thing>
  static std::set<Thing> heaviest(const std::map<Thing, std::int64_t>& weights, std::size_t most) {
    std::multimap<std::int64_t, const Thing*, std::greater<>> sorted;
    for (const auto& [thing, weight] : weights) sorted.emplace(weight, &thing);
    std::set<Thing> kept;
    for (auto at = sorted.begin(); at != sorted.end() && kept.size() < most; ++at)
      kept.insert(*at->second);
    return kept;
  }

  /// Without the service's labels, which the whole request has.
  [[nodiscard]] Set series_of(const Sample& sample) const {
    const std::vector<ServiceLabel>& shared = batch_->extension->process.labels;
    Set labels;
    for (const SampleLabel& label : sample.labels) {
      const std::string_view name = batch_->at(label.key);
      const std::string_view value = batch_->at(label.text);
      const auto repeats = [&](const ServiceLabel& at) {
        return at.key == name && at.value == value;
      };
      if (value.empty() || name.empty() || withheld_.contains(name) ||
          is_one_of(name, "scope thread_name span_id trace_id") ||
          std::any_of(shared.begin(), shared.end(), repeats))
        continue;
      labels.emplace_back(name, value);
    }
    return labels;
  }

  const Profile* batch_;
  std::set<std::string_view> withheld_;
  std::set<Set> kept_sets_;
};

}  // namespace sideband::detail
