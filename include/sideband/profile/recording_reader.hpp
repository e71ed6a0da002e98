#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/base/health.hpp"
#include "sideband/profile/batch_frame.hpp"
#include "sideband/profile/file_findings.hpp"
#include "sideband/profile/frame_scanner.hpp"

namespace sideband::detail {

/// Streams the batches of one `.sband` file.
class RecordingReader {
 public:
  static Result<RecordingReader> open(const std::string& path) {
    auto scanner = FrameScanner::open(path);
    if (!scanner) return scanner.error();
    return RecordingReader{std::move(*scanner)};
  }

  /// `take` gets the programs' parts that `next` passes. Without it they are skipped.
  void on_part(std::function<void(Part)> take) { take_part_ = std::move(take); }

  /// The next intact batch, with its extension and with all references checked. It reuses `spent`'s
  /// memory.
  std::optional<Profile> next(Profile spent = {}) {
    while (const auto frame = scanner_.next()) {
      if (frame->is_side_record) {
        read_side_record(frame->content);
      } else if (auto batch = read_batch(*frame, std::exchange(spent, {}))) {
        ++batches_;
        offset_ = frame->offset;
        return batch;
      }
    }
    return std::nullopt;
  }

  /// Where the last batch starts, for `seek`.
  [[nodiscard]] std::uint64_t offset() const noexcept { return offset_; }
  /// Where it ends.
  [[nodiscard]] std::uint64_t position() const noexcept { return scanner_.position(); }
  void seek(std::uint64_t offset) noexcept { scanner_.seek(offset); }

  /// Passes the rest of the file's parts on, without decoding its batches.
  void skip_to_end() {
    while (const auto frame = scanner_.next()) {
      if (frame->is_side_record) read_side_record(frame->content);
    }
  }

  FileFindings findings() {
    FileFindings found{scanner_.size(), batches_, scanner_.damaged_bytes(), refused_};
    add_count(found.refused, "it would expand past the limit of 64 MiB",
              scanner_.oversized_frames());
    found.is_recording = batches_ != 0 || !found.refused.empty() ||
                         (scanner_.begins_with_frame() && !has_foreign_frame_);
    return found;
  }

 private:
  explicit RecordingReader(FrameScanner scanner) : scanner_{std::move(scanner)} {}

  std::optional<Profile> read_batch(const FrameScanner::Found& frame, Profile spent) {
    auto batch = decode_batch(frame.content, std::move(spent));
    if (batch) return std::move(*batch);
    if (batch.error().code != ENOMSG) {
      add_count(refused_, batch.error().message, 1);
    } else if (!frame.after_damage) {
      // After damage, it is the inside of a side record whose header was hit.
      has_foreign_frame_ = true;
    }
    return std::nullopt;
  }

  void read_side_record(Bytes content) {
    if (!take_part_) return;
    auto record = decode<SideRecord>(content);
    if (record && record->part) take_part_(std::move(*record->part));
  }

  FrameScanner scanner_;
  std::function<void(Part)> take_part_;
  std::uint64_t batches_ = 0;
  std::uint64_t offset_ = 0;
  std::vector<ReasonCount> refused_;
  bool has_foreign_frame_ = false;
};

}  // namespace sideband::detail
