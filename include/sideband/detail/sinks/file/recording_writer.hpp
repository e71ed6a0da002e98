#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>

#include "sideband/detail/core/log.hpp"
#include "sideband/detail/output/batch_encoder.hpp"
#include "sideband/detail/sinks/file/file_writer.hpp"
#include "sideband/detail/sinks/file/journal_writer.hpp"
#include "sideband/detail/sinks/file/recording_folder.hpp"

namespace sideband::detail {

/// Appends batches to rotating files. While the disk fails they wait in memory, up to a cap, and
/// the log gets one line for the failure and one for the recovery. For one thread.
class RecordingWriter {
 public:
  static constexpr std::size_t kMaxWaitingBytes = std::size_t{4} << 20U;

  RecordingWriter(RecordingFolder folder, FileWriter writer, Log& log)
      : folder_{std::move(folder)}, writer_{std::move(writer)}, log_{&log} {}
  RecordingWriter(const RecordingWriter&) = delete;
  RecordingWriter& operator=(const RecordingWriter&) = delete;

  [[nodiscard]] std::string_view io_name() const noexcept { return writer_.name(); }

  /// Creates the folder and tries it, so that a wrong one is reported now and not an interval
  /// later.
  void prepare() {
    const auto lock = folder_.lock();
    const auto file = lock ? folder_.create_file() : lock.error();
    if (file) {
      ::unlink(file->path.c_str());
      journal_.recover_abandoned();
    } else {
      static_cast<void>(note_outcome(file.error()));
    }
  }

  /// Whether it has made a recording of another process's journal.
  [[nodiscard]] bool has_recovered() const noexcept { return journal_.has_recovered(); }

  /// While batches wait for the disk, it would fail too.
  void checkpoint(const StoredBatch& checkpoint) {
    if (waiting_.empty()) journal_.append(checkpoint);
  }

  /// Succeeds once this batch and all before it are in a file.
  Result<void> write(EncodedBatch batch) {
    if (batch.stored.frame.size() > folder_.cap()) return refuse(batch);
    waiting_bytes_ += batch.stored.weight();
    waiting_.push_back(std::move(batch));
    const Result<void> outcome = write_waiting();
    while (waiting_bytes_ > kMaxWaitingBytes) {
      lost_ += waiting_.front().if_dropped;
      drop_oldest();
    }
    return note_outcome(outcome);
  }

  /// Call it last. Batches that wait for the disk get one more try.
  void finish() {
    if (write_waiting()) return;
    log_->write(LogLevel::warn, concat("lost ", counted(waiting_.size(), "batch", "batches"),
                                       " at exit, which could not be written to ", folder_.path()));
  }

  /// What went with the batches that were given up since the last call.
  SampleLoss take_lost() noexcept { return std::exchange(lost_, {}); }

 private:
  static constexpr std::uint64_t kMaxFileSize = std::uint64_t{64} << 20U;
  static constexpr Nanos kMaxFileAge = std::chrono::hours{24};

  struct OpenFile {
    RecordingFolder::NewFile file;
    Instant created = now();
    std::uint64_t size = 0;
    std::unordered_set<std::string> parts = {};
  };

  /// Stops at the first batch that fails.
  Result<void> write_waiting() {
    Result<void> outcome;
    while (!waiting_.empty() && (outcome = append(waiting_.front().stored))) drop_oldest();
    return outcome;
  }

  void drop_oldest() {
    waiting_bytes_ -= waiting_.front().stored.weight();
    waiting_.pop_front();
  }

  Error refuse(const EncodedBatch& batch) {
    journal_.discard_up_to(batch.stored.sequence);
    lost_ += batch.if_dropped;
    Error error{concat("a batch of ", std::to_string(batch.stored.frame.size()),
                       " bytes is larger than SIDEBAND_MAX_DISK and was dropped: raise that, or "
                       "shorten SIDEBAND_INTERVAL"),
                EFBIG};
    if (!std::exchange(refusal_logged_, true)) log_->write(LogLevel::warn, error.message);
    return error;
  }

  Result<void> note_outcome(const Result<void>& outcome) {
    const bool was_failing = std::exchange(failing_, !outcome);
    if (outcome) {
      if (was_failing) log_->write(LogLevel::warn, concat("writing to ", folder_.path(), " again"));
      return {};
    }
    Error error{concat("cannot write to ", folder_.path(), " (", outcome.error().message, ")"),
                outcome.error().code};
    if (!was_failing) {
      log_->write(LogLevel::warn,
                  concat(error.message, "; batches wait in memory, up to 4 MiB, until it works"));
    }
    return error;
  }

  /// False once someone has closed, deleted, moved or changed the file.
  [[nodiscard]] bool still_there() const noexcept {
    struct stat status {};
    return open_->file.fd.get() >= 0 && ::stat(open_->file.path.c_str(), &status) == 0 &&
           status.st_ino == open_->file.inode &&
           static_cast<std::uint64_t>(status.st_size) == open_->size;
  }

  /// The batch, and the parts that the open file lacks and the cap has room for.
  std::string bytes_for(const StoredBatch& batch, std::unordered_set<std::string>& added) const {
    std::string bytes = batch.frame;
    added.clear();
    for (const auto& part : batch.parts) {
      const bool stored = open_ && open_->parts.contains(part->key);
      if (stored || bytes.size() + part->frame.size() > folder_.cap()) continue;
      if (added.insert(part->key).second) bytes += part->frame;
    }
    return bytes;
  }

  Result<void> append(const StoredBatch& batch) {
    const auto lock = folder_.lock();
    if (!lock) return lock.error();
    journal_.recover_abandoned();
    // An eighth of the cap, so that deleting the oldest file keeps most of the history.
    const std::uint64_t largest = std::min(folder_.cap() / 8, kMaxFileSize);
    if (open_ && (open_->size >= largest || now() - open_->created > kMaxFileAge)) open_.reset();

    std::unordered_set<std::string> added;
    std::string bytes;
    for (;;) {
      bytes = bytes_for(batch, added);
      if (bytes.size() > folder_.cap() / 2) journal_.discard_up_to(UINT64_MAX);
      if (auto room = folder_.make_room(bytes.size()); !room) return room;
      if (!open_ || still_there()) break;
      open_.reset();
    }
    if (!open_) {
      auto file = folder_.create_file();
      if (!file) return file.error();
      open_ = OpenFile{std::move(*file)};
    }

    auto written = writer_.write(open_->file.fd, bytes, open_->size);
    if (written) {
      open_->size += bytes.size();
      open_->parts.merge(added);
      journal_.discard_up_to(batch.sequence);
    } else {
      undo_partial_write(written.error());
    }
    return written;
  }

  void undo_partial_write(const Error& cause) {
    const bool undone = ::ftruncate(open_->file.fd.get(), static_cast<off_t>(open_->size)) == 0;
    if (open_->size == 0) ::unlink(open_->file.path.c_str());
    const bool disk_full = cause.code == ENOSPC || cause.code == EDQUOT;
    if (!undone || !disk_full || open_->size == 0) open_.reset();
  }

  RecordingFolder folder_;
  FileWriter writer_;
  Log* log_;
  JournalWriter journal_{folder_, *log_};
  std::optional<OpenFile> open_;
  std::deque<EncodedBatch> waiting_;
  std::size_t waiting_bytes_ = 0;
  SampleLoss lost_;
  bool failing_ = false;
  bool refusal_logged_ = false;
};

}  // namespace sideband::detail
