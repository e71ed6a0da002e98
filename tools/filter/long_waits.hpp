#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "model/samples.hpp"
#include "model/wait_joiner.hpp"
#include "reading/recording_reader.hpp"
#include "reading/recordings.hpp"

namespace sideband::tool {

/// Applies `--longer-than`.
class LongWaitFilter {
 public:
  LongWaitFilter() = default;

  /// Looks through `files` for the short parts of long waits.
  LongWaitFilter(const std::vector<RecordingPath>& files, Nanos least) : least_{least} {
    struct Wait {
      Nanos length{};
      std::vector<Part> short_parts;
    };
    const auto end = [&](const Wait& wait) {
      if (wait.length > least) parts_.insert(wait.short_parts.begin(), wait.short_parts.end());
    };
    WaitJoiner<Wait> joiner;
    for (const RecordingPath& file : files) {
      auto reader = RecordingReader::open(file.path);
      for (std::optional<Profile> batch; reader && (batch = reader->next());) {
        if (!is_off_cpu(batch->extension->kind)) continue;
        joiner.read(
            *batch,
            [&](Wait& wait, const TimedEntry& entry) {
              add_time(wait.length, entry.wait);
              if (entry.wait <= least) wait.short_parts.push_back(part_of(*batch, entry));
            },
            end);
      }
    }
    joiner.finish(end);
  }

  /// Takes the other entries out of the batch, and clears `wanted` for samples that have none left.
  /// Returns whether it has changed the batch.
  bool keep_only_long(Profile& batch, std::vector<bool>& wanted) const {
    std::vector<Amount> kept(batch.samples.size());
    SampleTimes times;
    Nanos previous = batch.time;
    for_each_entry(batch, [&](const TimedEntry& entry) {
      if (is_estimate(batch, batch.samples[entry.sample]) ||
          (entry.wait <= least_ && !parts_.contains(part_of(batch, entry))))
        return;
      kept[entry.sample] += {1, entry.wait.count()};
      times.samples.push_back(entry.sample);
      times.gaps_micros.push_back(static_cast<std::uint64_t>(
          (entry.time - std::exchange(previous, entry.time)).count() / 1000));
      times.waits_micros.push_back(static_cast<std::uint64_t>(entry.wait.count() / 1000));
    });
    for (std::size_t index = 0; index < kept.size(); ++index) {
      std::vector<std::int64_t>& values = batch.samples[index].values;
      wanted[index] = wanted[index] && !kept[index].empty();
      values.front() =
          std::min(values.front(), kept[index].samples);  // A later part is not counted.
      values.back() = kept[index].weight;
    }
    batch.extension->times = std::move(times);
    return !kept.empty();
  }

 private:
  /// The agent, the batch, the sample and the time.
  using Part = std::tuple<std::string, std::uint64_t, std::uint32_t, Nanos>;

  static Part part_of(const Profile& batch, const TimedEntry& entry) {
    return {batch.extension->instance, batch.extension->sequence, entry.sample, entry.time};
  }

  Nanos least_{};
  std::set<Part> parts_;
};

}  // namespace sideband::tool
