#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "filter/long_waits.hpp"
#include "filter/matcher.hpp"
#include "filter/slice.hpp"
#include "model/program_list.hpp"
#include "reading/recordings.hpp"
#include "util/range_set.hpp"

namespace sideband::tool {

/// A selection, and the totals before it was applied.
struct SelectionSummary {
  std::string flags;
  Amount whole_service;
  Amount whole_host;
  bool filters_samples = false;  ///< False if it only selects times and processes.
  /// By probe, the largest possible error of its covered time. Pauses have no timestamps, so it is
  /// unknown on which side of `--from` or `--to` they were.
  std::map<std::string, Nanos> coverage_error = {};
  std::optional<Nanos> counted_back_from = {};  ///< For a time such as `-5m`.
};

/// Applies a selection to batches, and remembers enough to explain one that matches nothing.
class BatchFilter {
 public:
  /// Looks through `files` if a time is relative to their start or end.
  BatchFilter(const std::vector<RecordingPath>& files, const Selection& selection);

  /// Removes what is not selected from the batch. A time range takes its part of a sum, but takes a
  /// snapshot whole or not at all.
  FilterResult select(Profile& batch, Aggregation aggregation);

  /// Whether the batch ends in the selected time: after `--from`, and no later than `--to`.
  [[nodiscard]] bool includes_snapshot(const Profile& batch) const noexcept;

  /// Fails if there were batches and nothing of them was selected. It warns of an alternative that
  /// matched nothing.
  Result<void> check() const;

  [[nodiscard]] const TimeRange& range() const noexcept { return range_; }
  [[nodiscard]] const SelectionSummary& summary() const noexcept { return summary_; }

  /// The same for any two selections with the same effect, however their times were typed.
  [[nodiscard]] std::string identity() const;

 private:
  void add_to_whole(const Profile& batch);
  [[nodiscard]] bool drops_process(std::uint32_t pid) const;
  /// Clears `wanted` for the samples that fail a filter. False if the batch's process is not
  /// wanted.
  bool match(const Profile& batch, std::vector<bool>& wanted);

  Selection selection_;

  TimeRange range_;
  std::vector<std::vector<Matcher>> groups_;  ///< A sample must match one of each group.
  SelectionSummary summary_;
  LongWaitFilter long_waits_;
  RangeSet time_seen_;
  bool saw_batch_ = false;
  bool range_matched_ = false;
  bool selected_any_ = false;
};

}  // namespace sideband::tool
