#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "reading/file_findings.hpp"
#include "reading/open_recording.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/format/frame_scanner.hpp"

namespace sideband::detail {

/// Streams the batches of one recording or journal.
class RecordingReader {
 public:
  static Result<RecordingReader> open(const std::string& path) {
    auto scanner = open_recording(path);
    if (!scanner) return scanner.error();
    return RecordingReader{std::move(*scanner)};
  }

  /// `take` gets the programs' parts that `next` passes. Without it they are skipped.
  void on_part(std::function<void(Part)> take) { take_part_ = std::move(take); }

  /// The next intact batch, with its extension and with all references checked.
  std::optional<Profile> next() {
    while (const auto frame = next_frame()) {
      if (auto batch = decode_batch(frame->content); admit(*frame, batch)) return std::move(*batch);
    }
    return std::nullopt;
  }

  /// `next` in two steps, so that the caller can decode in between. One thread may call
  /// `next_frame` while another calls `admit`.
  std::optional<FrameScanner::Found> next_frame() {
    auto frame = scanner_.next();
    for (; frame && frame->is_side_record; frame = scanner_.next())
      read_side_record(frame->content);
    return frame;
  }

  bool admit(const FrameScanner::Found& frame, const Result<Profile>& batch) {
    if (batch) {
      ++batches_;
    } else if (batch.error().code != ENOMSG) {
      add_count(refused_, batch.error().message, 1);
    } else if (!frame.after_damage) {
      // A frame that is not a batch means a foreign file. After damage, though, it can be the
      // content of a side record whose header was lost.
      has_foreign_frame_ = true;
    }
    return batch.has_value();
  }

  /// Where the last frame ends.
  [[nodiscard]] std::uint64_t position() const noexcept { return scanner_.position(); }
  void seek(std::uint64_t offset) noexcept { scanner_.seek(offset); }

  /// Passes the rest of the file's parts on, without decoding its batches.
  void skip_to_end() {
    while (next_frame()) {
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

  void read_side_record(Bytes content) {
    if (!take_part_) return;
    auto record = decode<SideRecord>(content);
    if (record && record->part) take_part_(std::move(*record->part));
  }

  FrameScanner scanner_;
  std::function<void(Part)> take_part_;
  std::uint64_t batches_ = 0;
  std::vector<ReasonCount> refused_;
  bool has_foreign_frame_ = false;
};

}  // namespace sideband::detail
