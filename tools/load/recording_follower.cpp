#include "load/recording_follower.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "model/samples.hpp"
#include "reading/recording_reader.hpp"

namespace sideband::tool {
namespace {

constexpr Nanos kWindow = std::chrono::seconds{5};
/// Agents list all loaded programs every ten minutes, so older files have nothing to add.
constexpr Nanos kLookBack = std::chrono::minutes{11};

std::vector<RecordingPath> recordings_so_far(const std::string& path) {
  auto files = find_recordings({path});
  return files ? std::move(*files) : std::vector<RecordingPath>{};
}

}  // namespace

RecordingFollower::RecordingFollower(std::string path, const Selection& selection,
                                     const ProfileKind& kind)
    : path_{std::move(path)}, kind_{kind}, preparer_{recordings_so_far(path_), selection} {}

MergedProfile RecordingFollower::update() {
  std::vector<std::pair<Nanos, std::string>> by_age;
  for (const RecordingPath& file : recordings_so_far(path_)) {
    struct stat status {};
    // An agent will soon turn a journal into a recording, which would then count twice.
    if (!is_journal(file.path) && ::stat(file.path.c_str(), &status) == 0)
      by_age.emplace_back(to_nanos(status.st_mtim), file.path);
  }
  std::sort(by_age.begin(), by_age.end());
  std::map<std::string, std::uint64_t> positions;
  for (const auto& [modified, path] : by_age) {
    // A selection may match old files, so all are read if there is one.
    if (preparer_.has_options() || modified + kLookBack >= by_age.back().first)
      read_file(path, positions[path] = positions_[path]);
  }
  positions_ = std::move(positions);

  MergedProfile merged = merge_batches(window_, kind_);
  ProgramList still_loaded;
  for (const MergedProgram& program : earlier_.all()) {
    const bool loaded = program.unload_time == Nanos{};
    if (loaded) still_loaded.add(program);
    if (loaded || merged.programs.contains(program.boot_id, program.info))
      merged.programs.add(program);
  }
  earlier_ = std::move(still_loaded);
  return merged;
}

void RecordingFollower::read_file(const std::string& path, std::uint64_t& position) {
  auto reader = RecordingReader::open(path);
  if (!reader) return;
  reader->seek(position);
  while (auto batch = reader->next()) {
    position = reader->position();  // The next batch may be only half written.
    if (batch->extension->kind != kind_.id ||
        preparer_.prepare(*batch, kind_.aggregation) == FilterResult::dropped)
      continue;
    for (const ProgramRecord& record : batch->extension->programs)
      earlier_.add(*batch->extension, record);
    if (is_snapshot(kind_))
      std::erase_if(window_, [&](const Profile& old) {
        return ProcessName::of(old) == ProcessName::of(*batch);
      });
    window_.push_back(std::move(*batch));
    drop_old();
  }
}

/// Drops the batches that ended a window or more before the newest one. A batch that is longer than
/// the window is kept for its own length. A tenth is taken off for jitter.
void RecordingFollower::drop_old() {
  Nanos newest{};
  for (const Profile& batch : window_) newest = std::max(newest, end_of(batch));
  std::erase_if(window_, [&](const Profile& batch) {
    return newest - end_of(batch) >= std::max(kWindow, batch.duration) * 9 / 10;
  });
}

}  // namespace sideband::tool
