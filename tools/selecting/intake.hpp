#pragma once

#include <map>
#include <string>
#include <vector>

#include "reading/program_list.hpp"
#include "reading/range_set.hpp"
#include "reading/recordings.hpp"
#include "selecting/cut.hpp"
#include "selecting/matcher.hpp"
#include "symbols/late_symbols.hpp"

namespace sideband::tool {

/// What a selection was taken from.
struct Excerpt {
  std::string flags;
  Amount whole_service;
  Amount whole_host;
  bool picks_samples = false;  ///< And not only times and processes.
  /// By probe, how far its covered time may be off, since a range cut batches in which it paused.
  std::map<std::string, Nanos> doubtful_coverage = {};
};

/// What each batch goes through between its file and a command.
class BatchFilter {
 public:
  /// Looks through `files` if a time is relative to their start or end.
  BatchFilter(const std::vector<RecordingPath>& files, const Selection& selection);

  /// Changes the batch into what the command should see of it.
  Kept take(Profile& batch);

  /// Whether `take` has been asked for nothing. It may still name frames that have no name.
  [[nodiscard]] bool is_idle() const noexcept {
    return selection_.empty() && selection_.symbols.empty();
  }

  /// Fails if there were batches and nothing of them was selected. It warns of an alternative that
  /// matched nothing.
  Result<void> check() const;

  [[nodiscard]] const Excerpt& excerpt() const noexcept { return excerpt_; }

  /// Equal for selections that cut equally, however their times were typed.
  [[nodiscard]] std::string identity() const;

 private:
  Kept select(Profile& batch);
  /// False if the batch's process is not wanted.
  bool match(const Profile& batch, std::vector<bool>& wanted);

  Selection selection_;
  LateSymbols symbols_{selection_.symbols};
  TimeRange range_;
  std::vector<std::vector<Matcher>> demands_;  ///< Each is a list of alternatives.
  Excerpt excerpt_;
  RangeSet time_met_;
  bool met_any_ = false;
  bool range_matched_ = false;
  bool selected_any_ = false;
};

}  // namespace sideband::tool
