#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <optional>
#include <string>

#include "sideband/detail/capture/batch_builder.hpp"
#include "sideband/detail/capture/target.hpp"
#include "sideband/detail/config/live_settings.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/perf/event.hpp"

namespace sideband::detail {

/// Shares out the descriptors that rings leave. Events on threads may take three quarters, and
/// modules get three quarters of the rest, since their debug files need some too.
class DescriptorBudget {
 public:
  explicit DescriptorBudget(std::size_t total = 0) noexcept : total_{total} {}

  [[nodiscard]] std::size_t left_for_events() const noexcept {
    return total_ * 3 / 4 - std::min(events_, total_ * 3 / 4);
  }
  void add_events(std::size_t count) noexcept { events_ += count; }
  void remove_events(std::size_t count) noexcept { events_ -= std::min(count, events_); }
  [[nodiscard]] std::size_t events() const noexcept { return events_; }

  [[nodiscard]] std::size_t max_modules() const noexcept {
    return std::min<std::size_t>((total_ - events_) * 3 / 4, 4096);
  }

  [[nodiscard]] std::size_t for_jit_files() const noexcept {
    return total_ - events_ - max_modules();
  }

 private:
  std::size_t total_;
  std::size_t events_ = 0;
};

/// All that sources share. It outlives them. For the capture thread.
class CaptureContext {
 public:
  CaptureContext(Control& shared, DescriptorTable own_table, const TargetOptions& observed)
      : control{shared}, config{shared.config()}, table{own_table}, target{observed} {
    batches_.emplace_back(*find_kind(kMainKind));
  }
  CaptureContext(const CaptureContext&) = delete;
  CaptureContext& operator=(const CaptureContext&) = delete;
  ~CaptureContext() = default;

  [[nodiscard]] BatchBuilder& main_batch() noexcept { return batches_.front(); }

  /// From now on each interval has a batch of this kind too. The result lives as long as this.
  /// A snapshot has no checkpoints, so it stays last and the others keep their places.
  BatchBuilder& add_batch(BatchKind kind) {
    const bool has_snapshot = batches_.back().batch().kind->aggregation == Aggregation::snapshot;
    BatchBuilder& batch =
        *batches_.emplace(std::prev(batches_.end(), has_snapshot ? 1 : 0), *find_kind(kind));
    if (takes_checkpoints) batch.enable_checkpoints();
    return batch;
  }

  void remove_batch(const BatchBuilder* batch) {
    batches_.remove_if([&](const BatchBuilder& one) { return &one == batch; });
  }

  [[nodiscard]] std::list<BatchBuilder>& batches() noexcept { return batches_; }

  /// Tells the user, once, what the agent cannot do and how to change that. Every later batch
  /// repeats the note.
  void note(const std::string& text) {
    const std::size_t known = description.notes.size();
    add_note(description, last_note = text);
    if (is_running && description.notes.size() != known) control.log().write(LogLevel::warn, text);
  }

  Control& control;
  const Config& config;
  const DescriptorTable table;
  LiveSettings settings = LiveSettings::of(config);  ///< Use these, and not those of `config`.
  Target target;
  DescriptorBudget descriptors;

  /// The part of health that says how the agent samples. Each batch gets a copy.
  Health description;
  std::string last_note;
  bool is_running = false;  ///< The start is over, whose notes are logged together.
  bool takes_checkpoints = false;
  bool kernel_addresses_visible = false;
  bool has_cpu_rings = false;   ///< A source has one on each CPU, and so must hear of new CPUs.
  bool needs_priority = false;  ///< A source's rings fill faster than a busy CPU would let us read.

  // The source of CPU time, which is opened first, sets these.
  SampleClock clock;
  std::optional<SampleClock> next_clock;  ///< From the end of this batch on.
  bool may_sample_kernel = false;
  Instant start;  ///< Of the first batch.

 private:
  std::list<BatchBuilder> batches_;
};

}  // namespace sideband::detail
