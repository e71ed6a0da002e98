#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/capture/sample_log.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/perf/records.hpp"
#include "sideband/detail/unwind/unwinder.hpp"

namespace sideband::detail {

/// One interval's samples of one kind, before they have names.
struct CapturedBatch {
  const ProfileKind* kind;
  std::int64_t period = 0;  ///< For a periodic kind, in the unit of its value.
  SampleLog samples = {};
  Health health = {};
  std::vector<ProgramRecord> programs = {};  ///< BPF programs to list, whether sampled or not.
  std::vector<ProbeRecord> probes = {};
  std::vector<LateName> late_names = {};
  std::vector<ProcessMemory> memory = {};
};

/// Collects the current batch of one kind, and counts what does not fit. For the capture thread.
class BatchBuilder {
 public:
  struct Entry {
    std::span<const Frame> frames;  ///< Leaf first.
    std::optional<Cut> cut;
    const SampleOwner& owner;
    const ThreadLabels& labels;
    Instant time;
    std::int64_t value = 0;                      ///< In the unit that the table of kinds gives.
    std::span<const LabelView> own_labels = {};  ///< The source's, which come before the thread's.
    std::int64_t count = 1;
    std::int64_t checkpointed = 0;  ///< The part of `value` that went to `add_to_checkpoint`.
  };

  explicit BatchBuilder(const ProfileKind& kind) : batch_{&kind} {}

  /// From now on it also keeps the samples since the last checkpoint.
  void enable_checkpoints() { recent_.emplace(); }

  [[nodiscard]] CapturedBatch& batch() noexcept { return batch_; }
  [[nodiscard]] const ProfileKind& kind() const noexcept { return *batch_.kind; }
  [[nodiscard]] Health& health() noexcept { return batch_.health; }

  /// Whether the batch is so large that it should end before its interval does.
  [[nodiscard]] bool should_flush() const noexcept {
    constexpr std::size_t kMaxCheckpointed = 100'000;
    return batch_.samples.should_flush() || checkpointed_ >= kMaxCheckpointed;
  }

  /// False if there is no room, which is counted as a lost sample.
  bool add(const Entry& entry) {
    SampleLog& samples = batch_.samples;
    if (samples.full()) {
      count_lost("queue_full", 1);
      return false;
    }
    const LabelSetId labels =
        samples.labels().intern(entry.own_labels, entry.labels, health().gaps);
    samples.add(entry.frames, entry.owner, entry.time, entry.value, labels, entry.count);
    add_to_checkpoint(entry);
    ++(entry.owner.scope() == Scope::self ? health().samples : health().host_samples);
    if (entry.cut) add_count(health().stacks_cut, reason(*entry.cut), 1);
    return true;
  }

  /// For something that is still going on, and that `add` gets whole later.
  void add_to_checkpoint(const Entry& entry) {
    if (!recent_ || recent_->full()) return;
    ++checkpointed_;
    std::vector<ReasonCount> gaps;  // `add` counts them.
    const LabelSetId labels = recent_->labels().intern(entry.own_labels, entry.labels, gaps);
    recent_->add(entry.frames, entry.owner, entry.time, entry.value - entry.checkpointed, labels,
                 entry.count);
  }

  void count_lost(std::string_view why, std::uint64_t samples) {
    add_count(health().samples_lost, why, samples);
  }

  /// Counts what a `LOST` or `THROTTLE` record reports, and ignores other records.
  void count_kernel_loss(const Record& record, std::string_view why) {
    if (record.type == PERF_RECORD_THROTTLE) add_count(health().gaps, "throttled", 1);
    if (record.type != PERF_RECORD_LOST) return;
    if (const auto lost = parse_fixed<LostRecord>(record.body)) count_lost(why, lost->count);
  }

  /// Returns the batch, and begins the next one.
  CapturedBatch take() {
    if (recent_) recent_.emplace();
    checkpointed_ = 0;
    return std::exchange(batch_, {batch_.kind, batch_.period});
  }

  [[nodiscard]] bool needs_checkpoint() const noexcept {
    return recent_ && !recent_->hits().empty();
  }

  /// The samples since the last checkpoint, with the batch's health and probes so far.
  CapturedBatch take_checkpoint() {
    return {batch_.kind, batch_.period, std::exchange(*recent_, {}), batch_.health,
            {},          batch_.probes};
  }

 private:
  CapturedBatch batch_;
  std::optional<SampleLog> recent_;
  std::size_t checkpointed_ = 0;  ///< Entries in all of this batch's checkpoints.
};

}  // namespace sideband::detail
