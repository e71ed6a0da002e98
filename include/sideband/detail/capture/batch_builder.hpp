#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "sideband/detail/capture/sample_log.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/perf/records.hpp"
#include "sideband/detail/unwind/unwinder.hpp"

namespace sideband::detail {

/// The batch of one kind that is being collected.
struct BatchBuilder {
  SampleLog samples;
  Health health;

  struct Entry {
    std::span<const Frame> frames;
    std::optional<Cut> cut;
    const SampleOwner& owner;
    const ThreadLabels& labels;
    Instant time;
    Nanos weight;
    std::span<const LabelView> own_labels = {};
    std::int64_t count = 1;
  };

  /// False if there is no room, which is counted.
  bool add(const Entry& entry) {
    if (samples.full()) {
      add_count(health.samples_lost, "queue_full", 1);
      return false;
    }
    samples.add(entry.frames, entry.owner, entry.time, entry.weight,
                samples.labels().intern(entry.own_labels, entry.labels, health.gaps), entry.count);
    ++(entry.owner.scope() == Scope::self ? health.samples : health.host_samples);
    if (entry.cut) add_count(health.stacks_cut, reason(*entry.cut), 1);
    return true;
  }

  void count_loss(const Record& record, std::string_view why) {
    if (record.type == PERF_RECORD_THROTTLE) add_count(health.gaps, "throttled", 1);
    if (record.type != PERF_RECORD_LOST) return;
    if (const auto lost = parse_fixed<LostRecord>(record.body))
      add_count(health.samples_lost, why, lost->count);
  }
};

}  // namespace sideband::detail
