#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model/samples.hpp"
#include "sideband/detail/format/kinds.hpp"
#include "sideband/detail/format/model.hpp"

namespace sideband::tool {

/// The dumps of one process, in the order of time. Go and gperftools count allocations and waits
/// from the process's start, while a batch has only what happened since the one before it.
class DumpSeries {
 public:
  /// A dump is the batches that one file gives.
  static bool is_cumulative(const Profile& batch) {
    const ProfileKind& kind = *find_kind(batch.extension->kind);
    return !kind.periodic && kind.aggregation == Aggregation::sum && batch.duration == Nanos{};
  }

  explicit DumpSeries(const std::vector<Profile>& first)
      : last_{totals_of(first)}, time_{first.front().time} {}

  /// The files do not name their process. But only a later dump of the same one has all the stacks
  /// of the last, at the same addresses, and none with less.
  [[nodiscard]] bool is_continued_by(const std::vector<Profile>& dump) const {
    const Totals next = totals_of(dump);
    return !last_.empty() && std::all_of(last_.begin(), last_.end(), [&](const auto& earlier) {
      const auto later = next.find(earlier.first);
      return later != next.end() && later->second.front() >= earlier.second.front() &&
             later->second.back() >= earlier.second.back();
    });
  }

  /// Takes the last dump's values from those of one that continues it.
  void subtract_from(std::vector<Profile>& dump) {
    Totals earlier = std::exchange(last_, totals_of(dump));
    const Nanos since = std::exchange(time_, dump.front().time);
    for (Profile& batch : dump) {
      if (!is_cumulative(batch)) continue;
      for (Sample& sample : batch.samples) {
        const auto known = earlier.find(key_of(batch, sample));
        for (std::size_t at = 0; known != earlier.end() && at < sample.values.size(); ++at) {
          const std::int64_t part = std::min(sample.values[at], known->second[at]);
          sample.values[at] -= part;
          known->second[at] -= part;
        }
      }
      std::erase_if(batch.samples, [](const Sample& sample) {
        return sample.values.front() == 0 && sample.values.back() == 0;
      });
      batch.extension->health.samples = batch.samples.size();
      batch.duration = batch.time - since;
      batch.time = since;
    }
  }

 private:
  using Key = std::pair<BatchKind, std::string>;
  using Totals = std::map<Key, std::vector<std::int64_t>>;

  static Key key_of(const Profile& batch, const Sample& sample) {
    std::string text = batch.extension->process.executable;
    for (const LocationId id : sample.locations) text += concat(" ", hex(batch.at(id).address));
    for (const SampleLabel& label : sample.labels)
      text += concat(" ", batch.at(label.key), "=", label_text(batch, label));
    return {batch.extension->kind, content_key(text)};
  }

  static Totals totals_of(const std::vector<Profile>& dump) {
    Totals totals;
    for (const Profile& batch : dump) {
      if (!is_cumulative(batch)) continue;
      for (const Sample& sample : batch.samples) {
        std::vector<std::int64_t>& sums = totals[key_of(batch, sample)];
        sums.resize(sample.values.size());
        for (std::size_t at = 0; at < sums.size(); ++at)
          sums[at] = saturating_sum(sums[at], sample.values[at]);
      }
    }
    return totals;
  }

  Totals last_;
  Nanos time_;
};

}  // namespace sideband::tool
