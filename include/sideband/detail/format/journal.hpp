#pragma once

#include <sys/file.h>
#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/format/batch_joiner.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/stored_batches.hpp"

// A journal holds the checkpoints of a process's unfinished batches, so that they outlive a sudden
// end. Its process keeps it locked. docs/format.md describes it.

namespace sideband::detail {

inline constexpr std::string_view kJournalSuffix = ".sband-journal";

inline bool is_journal(std::string_view path) noexcept { return path.ends_with(kJournalSuffix); }

/// Opens a journal whose process has ended.
inline Result<Descriptor> open_abandoned_journal(const std::string& path) {
  auto file =
      Descriptor::adopt(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW), path);
  if (file && ::flock(file->get(), LOCK_SH | LOCK_NB) != 0) return system_error(path, errno);
  return file;
}

/// A journal's name ends in its inode number. A copy has another, and has lost the lock too, so
/// the original's process may still be running.
inline bool is_copy_of_journal(const std::string& path) {
  struct stat status {};
  return is_journal(path) && ::stat(path.c_str(), &status) == 0 &&
         !path.ends_with(concat("-", std::to_string(status.st_ino), kJournalSuffix));
}

/// The content of a recording with the journal's batches, each joined from its checkpoints. The
/// last checkpoint may be torn, and is then left out.
inline Result<std::string> read_journal(const std::string& path) {
  constexpr std::size_t kMaxBatches = 64;
  auto checkpoints = StoredBatches::open(path);
  if (!checkpoints) return checkpoints.error();
  auto frames = FrameWriter::create();
  if (!frames) return frames.error();

  struct Joined {
    BatchJoiner joiner;
    std::string parts;
    bool is_full = false;
  };
  std::map<std::uint64_t, Joined> batches;
  std::set<std::string> part_keys;
  for (std::size_t read = 0; read <= kMaxContentSize && checkpoints->advance();) {
    const StoredBatch stored = checkpoints->take();
    Bytes frame = stored.frame;
    const auto content = take_frame(frame);
    const auto checkpoint = content ? decode_batch(*content) : content.error();
    if (checkpoint.error().code == ENOTSUP) return checkpoint.error();
    if (!checkpoint || (batches.size() >= kMaxBatches && !batches.contains(stored.sequence))) break;
    read += content->size() + stored.weight();
    Joined& batch = batches[stored.sequence];
    batch.is_full = batch.is_full || !batch.joiner.add(*checkpoint);
    for (const auto& part : stored.parts) {
      if (part_keys.insert(part->key).second) batch.parts += part->frame;
    }
  }

  std::string recording;
  for (const auto& [sequence, batch] : batches) {
    if (!BatchChecker::check(batch.joiner.batch())) continue;
    if (const auto frame = frames->batch(encode(batch.joiner.batch())))
      recording += *frame + batch.parts;
  }
  return recording;
}

}  // namespace sideband::detail
