#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/labels/label_log.hpp"
#include "sideband/detail/sinks/upload/weighted_keys.hpp"

namespace sideband::detail {

/// Whether a label is a span's or a trace's id in hex. Back ends make no series for those.
inline bool is_trace_link(std::string_view name, std::string_view value) noexcept {
  const bool hex = value.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
  return hex && ((name == key::kSpanId && value.size() == 16) ||
                 (name == key::kTraceId && value.size() == 32));
}

/// Chooses which of the samples' labels other back ends get. There, each combination of labels is a
/// series of its own and may have at most 30 labels, so only the heaviest keys and the heaviest
/// combinations are kept.
class SeriesLabels {
 public:
  using Labels = std::vector<std::pair<std::string_view, std::string_view>>;

  /// The batch has passed `BatchChecker`, and outlives this object.
  SeriesLabels(const Profile& batch, bool send_probe_arguments) : batch_{&batch} {
    for (const ProbeRecord& probe : batch.extension->probes) {
      if (send_probe_arguments) break;
      for (const std::string& argument : probe.arguments) withheld_keys_.insert(argument);
    }
    for (const Sample& sample : batch.samples) {
      for (const auto& [name, value] : candidates(sample))
        keys_.add(std::string{name}, sample.values.back());
    }
    keys_.keep_heaviest(kMaxKeys - std::min(kMaxKeys, batch.extension->process.labels.size()));
    for (const Sample& sample : batch.samples)
      combinations_.add(combination_key(with_kept_keys(sample)), sample.values.back());
    combinations_.keep_heaviest(kMaxCombinations);
  }

  /// The labels to send with a sample, including its trace links but not its thread's name.
  [[nodiscard]] Labels of(const Sample& sample) const {
    Labels labels = with_kept_keys(sample);
    if (!combinations_.contains(combination_key(labels))) {
      for (auto& [name, value] : labels)
        value = name == key::kWait || name == key::kProbe ? value : kOverflowValue;
    }
    for (const std::string_view name : {key::kSpanId, key::kTraceId}) {
      const std::string_view id = batch_->label(sample, name);
      if (is_trace_link(name, id) && !withheld_keys_.contains(std::string{name}))
        labels.emplace_back(name, id);
    }
    return labels;
  }

 private:
  /// For the process's labels and the sample's together. Over OTLP, every series has 11 others.
  static constexpr std::size_t kMaxKeys = 19;
  static constexpr std::size_t kMaxCombinations = 256;

  /// One string for a combination. Two of them sort as their lists of labels do.
  static std::string combination_key(const Labels& labels) {
    std::string joined;
    for (const auto& [name, value] : labels) {
      for (const std::string_view text : {name, value}) {
        for (const char letter : text) {
          joined += letter;
          if (letter == '\0') joined += '\1';
        }
        joined.append(2, '\0');
      }
    }
    return joined;
  }

  [[nodiscard]] bool process_has(std::string_view name, std::string_view value) const {
    for (const ServiceLabel& label : batch_->extension->process.labels) {
      if (label.key == name && label.value == value) return true;
    }
    return false;
  }

  /// The sample's labels, less those that are withheld or that reach the server in another way.
  [[nodiscard]] Labels candidates(const Sample& sample) const {
    Labels labels;
    for (const SampleLabel& label : sample.labels) {
      const std::string& name = batch_->at(label.key);
      const std::string_view value = batch_->at(label.text);
      const bool sent_otherwise = name == key::kScope || name == key::kThreadName ||
                                  name == key::kEstimated || name == key::kBorrowedStack ||
                                  is_id_key(name) || process_has(name, value);
      if (name.empty() || value.empty() || sent_otherwise || withheld_keys_.contains(name))
        continue;
      labels.emplace_back(name, value);
    }
    return labels;
  }

  [[nodiscard]] Labels with_kept_keys(const Sample& sample) const {
    Labels labels;
    for (const auto& [name, value] : candidates(sample)) {
      if (keys_.contains(std::string{name})) labels.emplace_back(name, value);
    }
    return labels;
  }

  const Profile* batch_;
  std::set<std::string> withheld_keys_;
  WeightedKeys keys_;
  WeightedKeys combinations_;
};

}  // namespace sideband::detail
