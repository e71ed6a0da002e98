#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "sideband/detail/format/journal.hpp"
#include "sideband/detail/sinks/file/file_writer.hpp"
#include "sideband/detail/sinks/file/recording_folder.hpp"

namespace sideband::detail {

/// Keeps this process's journal, and turns those of processes that have ended into recordings. It
/// logs no failure, since the next batch meets the same one. For one thread.
class JournalWriter {
 public:
  /// It uses plain writes, since io_uring would wake a worker thread for each checkpoint.
  JournalWriter(const RecordingFolder& folder, Log& log)
      : folder_{&folder}, writer_{IoMode::plain, DescriptorTable::own, log} {}

  void append(const StoredBatch& checkpoint) {
    if (checkpoint.sequence < given_up_before_) return;
    last_sequence_ = std::max(last_sequence_, checkpoint.sequence);
    std::string bytes = checkpoint.frame;
    for (const auto& part : checkpoint.parts) {
      if (part_keys_.insert(part->key).second) bytes += part->frame;
    }
    if (open_ && open_->size >= compact_at_) compact();
    if (!open_) open_ = create();
    // A later checkpoint would follow a hole, and so give its samples wrong times.
    if (!open_ || !write(*open_, bytes)) given_up_before_ = last_sequence_ + 1;
  }

  /// Call it once the batches up to `sequence` are in a recording.
  void discard_up_to(std::uint64_t sequence) {
    if (sequence < last_sequence_) return;
    // If it has been moved, it is at least emptied.
    if (open_ && ::unlink(open_->path.c_str()) != 0) {
      [[maybe_unused]] const int emptied = ::ftruncate(open_->fd.get(), 0);
    }
    open_.reset();
    part_keys_.clear();
    compact_at_ = 0;
  }

  /// Call it with the folder's lock.
  void recover_abandoned() {
    for (const std::string& path : folder_->journals()) {
      const auto journal = open_abandoned_journal(path);
      const auto content = journal ? read_journal(path) : journal.error();
      if (!content) continue;
      const bool usable = !content->empty() && content->size() <= folder_->cap() / 2;
      if (usable && !save_recording(path, *content)) continue;
      ::unlink(path.c_str());
      has_recovered_ = true;
    }
  }

  [[nodiscard]] bool has_recovered() const noexcept { return has_recovered_; }

 private:
  static constexpr std::uint64_t kFirstReservation = std::uint64_t{512} << 10U;
  static constexpr std::uint64_t kMinSizeToCompact = std::uint64_t{1} << 20U;

  struct File {
    Descriptor fd;
    std::string path;
    std::uint64_t size = 0;
    std::uint64_t reserved = 0;  ///< With the zeros after its content.
  };

  std::optional<File> create() {
    const auto lock = folder_->lock();
    auto file = lock ? folder_->create_journal() : lock.error();
    if (!file) return std::nullopt;
    compact_at_ = std::max(compact_at_, std::min(folder_->cap() / 16, kMinSizeToCompact));
    return File{std::move(file->fd), std::move(file->path)};
  }

  /// Making room examines every file in the folder, so it is made for many checkpoints at a time.
  /// The file gets that size at once, so that other processes count it.
  bool write(File& file, Bytes bytes) {
    const std::uint64_t size = file.size + bytes.size();
    if (size > file.reserved) {
      const std::uint64_t wanted =
          size + std::min(std::max(size, kFirstReservation), folder_->cap() / 64);
      const auto lock = folder_->lock();
      if (!folder_->make_room(wanted - file.reserved, /*for_journal=*/true) ||
          ::ftruncate(file.fd.get(), static_cast<off_t>(wanted)) != 0)
        return false;
      file.reserved = wanted;
    }
    if (!writer_.write(file.fd, bytes, file.size)) return false;
    file.size = size;
    return true;
  }

  /// Each checkpoint repeats the names of its functions. In a long batch that adds up, so the
  /// checkpoints are joined whenever the journal has doubled.
  void compact() {
    compact_at_ = 2 * open_->size;
    const auto joined = read_journal(open_->path);
    std::optional<File> next = joined ? create() : std::nullopt;
    if (!next) return;
    if (write(*next, *joined)) {
      std::swap(open_, next);
      compact_at_ = std::max(2 * open_->size, compact_at_ / 2);
    }
    ::unlink(next->path.c_str());
  }

  /// It gets its name only once it is whole, so two processes may both do this.
  bool save_recording(const std::string& journal, Bytes content) {
    const std::string path =
        concat(journal.substr(0, journal.size() - kJournalSuffix.size()), kRecordingSuffix);
    const auto file = folder_->make_room(content.size()) ? folder_->create_journal() : Error{};
    if (!file) return false;
    if (writer_.write(file->fd, content, 0) && ::rename(file->path.c_str(), path.c_str()) == 0)
      return true;
    ::unlink(file->path.c_str());
    return false;
  }

  const RecordingFolder* folder_;
  FileWriter writer_;
  std::optional<File> open_;
  std::set<std::string> part_keys_;
  std::uint64_t compact_at_ = 0;
  std::uint64_t last_sequence_ = 0;
  std::uint64_t given_up_before_ = 0;
  bool has_recovered_ = false;
};

}  // namespace sideband::detail
