#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "model/time_range.hpp"
#include "reading/file_findings.hpp"
#include "sideband/detail/format/model.hpp"
#include "util/console.hpp"

namespace sideband::tool {

struct RecordingPath {
  std::string path;
  bool named = false;  ///< The user named this file itself, and not its folder.
};

/// The named files, and the `*.sband` files in and below the named folders, each folder's sorted.
/// The journals of processes that have ended come last.
Result<std::vector<RecordingPath>> find_recordings(const std::vector<std::string>& paths);

/// Whether `output` is one of `files`, or is named like a recording.
bool would_overwrite_recording(const std::string& output, const std::vector<RecordingPath>& files);

struct ReadTotals {
  std::uint64_t batches = 0;
  std::uint64_t damaged_files = 0;
  std::uint64_t unreadable_files = 0;  ///< Any makes the command fail.
  std::uint64_t missing_batches = 0;   ///< Holes in an agent's sequence numbers.
};

/// Says on standard error what was wrong with a file, and adds it to `totals`.
void report_findings(const RecordingPath& file, const FileFindings& findings, ReadTotals& totals);

struct BatchVisitor {
  /// True for a batch that should be visited after all those for which it is false.
  std::function<bool(const Profile&)> postpone;
  std::function<void(Profile&)> visit;
};

/// Visits each distinct batch once, one at a time but not all on this thread. Problems with a file
/// are reported on standard error, and a terminal there shows the progress.
ReadTotals read_batches(const std::vector<RecordingPath>& files, const BatchVisitor& visitor);

/// From the first batch's start to the last one's end, without decoding them.
TimeRange time_spanned(const std::vector<RecordingPath>& files);

/// The content of the programs' parts that have these keys, as far as the files hold them.
std::map<std::string, std::string> find_parts(const std::vector<RecordingPath>& files,
                                              std::set<std::string> keys);

}  // namespace sideband::tool
