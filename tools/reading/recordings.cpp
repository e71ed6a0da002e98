#include "reading/recordings.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <system_error>
#include <utility>

#include "reading/file_kinds.hpp"
#include "reading/parallel_decoder.hpp"
#include "reading/recording_reader.hpp"
#include "util/progress.hpp"
#include "util/range_set.hpp"

namespace sideband::tool {
namespace {

namespace fs = std::filesystem;

/// Links to folders are not followed, so there are no circles.
Result<void> search_folder(const std::string& root, std::vector<std::string>& found) {
  for (std::vector<std::string> folders{root}; !folders.empty();) {
    const std::string folder = std::move(folders.back());
    folders.pop_back();
    const auto names = list_folder(folder);
    if (!names && folder == root) return names.error();
    if (!names) {
      print_message(concat("skipped ", names.error().message));
      continue;
    }
    for (const std::string& name : *names) {
      const fs::path path = fs::path{folder} / name;
      std::error_code gone;
      if (fs::is_directory(fs::symlink_status(path, gone))) {
        folders.push_back(path);
      } else if (name.starts_with("._")) {
        continue;  // macOS leaves these beside copies.
      } else if (name.ends_with(kRecordingSuffix) ||
                 (is_journal(name) && open_abandoned_journal(path))) {
        found.push_back(path);
      }
    }
  }
  return {};
}

/// How far a pass over some files has come.
class ReadProgress {
 public:
  ReadProgress(const std::vector<RecordingPath>& files, std::string_view verb) : verb_{verb} {
    for (const RecordingPath& file : files) {
      std::error_code gone;
      const std::uintmax_t size = fs::file_size(file.path, gone);
      starts_[&file] = total_;
      total_ += gone ? 0 : size;
    }
  }

  void show(const RecordingPath& file, std::uint64_t position) {
    const std::uint64_t done = std::min(starts_[&file] + position, total_);
    line_.show(concat(verb_, ": ", std::to_string(100 * done / (total_ + 1)), "%"));
  }

  void restart(std::string_view verb) noexcept { verb_ = verb; }
  void clear() noexcept { line_.clear(); }

 private:
  Progress line_{Progress::Mode::terminal_only};
  std::string_view verb_;
  std::map<const RecordingPath*, std::uint64_t> starts_;
  std::uint64_t total_ = 0;
};

Result<RecordingReader> open_or_report(const RecordingPath& file, ReadProgress& progress,
                                       ReadTotals& totals) {
  auto reader = RecordingReader::open(file.path);
  // An agent may rotate a file away while we work through its folder.
  if (!reader && (file.named || reader.error().code != ENOENT)) {
    progress.clear();
    print_message(reader.error().message);
    ++totals.unreadable_files;
  }
  return reader;
}

/// Empty if `content` is no batch, or its times are wrong.
std::optional<TimeRange> time_of_batch(Bytes content) {
  constexpr std::uint32_t kTime = 9;
  constexpr std::uint32_t kDuration = 10;
  if (!check_version(content)) return std::nullopt;
  const auto field = [&](std::uint32_t number) {
    protozero::pbf_reader reader{content.data(), content.size()};
    return Nanos{reader.next(number, protozero::pbf_wire_type::varint) ? reader.get_int64() : 0};
  };
  try {
    const Nanos start = field(kTime);
    const Nanos length = field(kDuration);
    if (start < Nanos{} || length < Nanos{} || length > Nanos::max() - start) return std::nullopt;
    return TimeRange{start, start + length};
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

/// A command may read its files several times.
void print_once(const std::string& message) {
  static std::set<std::string> printed;
  if (printed.insert(message).second) print_message(message);
}

}  // namespace

void report_findings(const RecordingPath& file, const FileFindings& findings, ReadTotals& totals) {
  if (findings.size == 0 && (!file.named || is_journal(file.path)))
    return;  // An agent has only just created it.
  if (!findings.is_recording) {
    const auto opened = open_regular_file(file.path);
    const bool is_foreign =
        opened && foreign_kind(read_at(opened->get(), 0, 32)) != ForeignKind::unknown;
    print_once(concat(
        file.path, " is not a Sideband recording", findings.size == 0 ? ": it is empty" : "",
        is_foreign ? concat("; make one of it with: sideband import -o DIR ", file.path) : ""));
    ++totals.unreadable_files;
    return;
  }
  for (const ReasonCount& refusal : findings.refused) {
    print_once(concat("warning: ", file.path, ": refused ",
                      counted(refusal.count, "batch", "batches"), ": ", refusal.reason));
  }
  if (findings.damaged_bytes != 0) {
    print_once(concat("warning: ", file.path, " is torn or damaged: skipped ",
                      counted(findings.damaged_bytes, "byte", "bytes"), ", recovered ",
                      counted(findings.batches, "batch", "batches")));
  }
  if (findings.batches == 0 && !findings.refused.empty()) {
    ++totals.unreadable_files;
  } else if (findings.damaged_bytes != 0 || !findings.refused.empty()) {
    ++totals.damaged_files;
  }
}

Result<std::vector<RecordingPath>> find_recordings(const std::vector<std::string>& paths) {
  std::vector<RecordingPath> files;
  for (const std::string& path : paths) {
    std::error_code problem;
    const fs::file_status status = fs::status(path, problem);
    if (problem) return system_error(path, problem.value());
    if (!fs::is_directory(status)) {
      files.push_back({path, true});
      continue;
    }
    std::vector<std::string> found;
    if (const auto searched = search_folder(path, found); !searched) return searched.error();
    std::sort(found.begin(), found.end());
    for (std::string& file : found) files.push_back({std::move(file), false});
  }
  // Of two batches with one number the first is used, and a journal may have only a part of it.
  std::stable_partition(files.begin(), files.end(),
                        [](const RecordingPath& file) { return !is_journal(file.path); });
  if (files.empty()) {
    return Error{
        concat("no recordings (*.sband) in ", paths.size() == 1 ? paths[0] : "these folders"),
        ENOENT};
  }
  return files;
}

bool would_overwrite_recording(const std::string& output, const std::vector<RecordingPath>& files) {
  return output.ends_with(kRecordingSuffix) ||
         std::any_of(files.begin(), files.end(), [&](const RecordingPath& file) {
           std::error_code missing;
           return fs::equivalent(output, file.path, missing);
         });
}

ReadTotals read_batches(const std::vector<RecordingPath>& files, const BatchVisitor& visitor) {
  ReadTotals totals;
  std::map<std::string, RangeSet> sequences;  // By agent instance.
  std::map<const RecordingPath*, std::vector<std::uint64_t>> postponed;
  ReadProgress progress{files, "reading"};

  for (const RecordingPath& file : files) {
    auto reader = open_or_report(file, progress, totals);
    if (!reader) continue;
    ParallelDecoder::run(*reader, [&](Profile& batch, std::uint64_t offset) {
      progress.show(file, offset);
      const std::uint64_t sequence = batch.extension->sequence;
      RangeSet& seen = sequences[batch.extension->instance];
      if (seen.contains(sequence)) return;
      seen.add(sequence, sequence + 1);
      ++totals.batches;
      if (visitor.postpone(batch)) {
        postponed[&file].push_back(offset);
      } else {
        visitor.visit(batch);
      }
    });
    const FileFindings findings = reader->findings();
    if (!findings.is_recording || findings.damaged_bytes != 0 || !findings.refused.empty())
      progress.clear();
    report_findings(file, findings, totals);
  }

  progress.restart("merging");
  for (const auto& [file, offsets] : postponed) {
    auto reader = open_or_report(*file, progress, totals);
    if (!reader) continue;
    for (const std::uint64_t offset : offsets) {
      reader->seek(offset);
      progress.show(*file, offset);
      if (auto batch = reader->next()) visitor.visit(*batch);
    }
  }
  for (const auto& [instance, seen] : sequences) {
    totals.missing_batches += seen.end() - seen.start() - seen.size();
  }
  return totals;
}

TimeRange time_spanned(const std::vector<RecordingPath>& files) {
  ReadProgress progress{files, "finding the start and the end"};
  TimeRange span{Nanos::max(), {}};
  for (const RecordingPath& file : files) {
    auto scanner = FrameScanner::open(file.path);
    if (!scanner) continue;
    while (const auto frame = scanner->next()) {
      progress.show(file, scanner->position());
      const auto batch = frame->is_side_record ? std::nullopt : time_of_batch(frame->content);
      if (batch) span = {std::min(span.from, batch->from), std::max(span.to, batch->to)};
    }
  }
  return {std::min(span.from, span.to), span.to};
}

std::map<std::string, std::string> find_parts(const std::vector<RecordingPath>& files,
                                              std::set<std::string> keys) {
  std::map<std::string, std::string> parts;
  keys.erase("");
  for (auto file = files.begin(); file != files.end() && !keys.empty(); ++file) {
    auto reader = RecordingReader::open(file->path);
    if (!reader) continue;
    reader->on_part([&](Part part) {
      if (keys.erase(part.key.bytes) != 0) parts[part.key.bytes] = std::move(part.content.bytes);
    });
    reader->skip_to_end();
  }
  return parts;
}

}  // namespace sideband::tool
