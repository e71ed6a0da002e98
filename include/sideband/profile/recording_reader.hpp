#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/base/health.hpp"
#include "sideband/profile/check.hpp"
#include "sideband/profile/decode.hpp"
#include "sideband/profile/frame_scanner.hpp"

namespace sideband::detail {

/// What reading a file met, besides batches.
struct FileFindings {
  std::uint64_t size = 0;
  std::uint64_t batches = 0;
  std::uint64_t damaged_bytes = 0;
  /// Intact batches that were not read, by cause.
  std::vector<ReasonCount> refused;
  /// False for a file that has no batch, and does not even look like the start of one.
  bool is_recording = false;
};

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

  /// The next intact batch, with its extension and with all references checked.
  std::optional<Profile> next() {
    while (const auto frame = scanner_.next()) {
      if (frame->is_side_record) {
        read_side_record(frame->content);
      } else if (auto batch = read_batch(*frame)) {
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

  /// The version, before anything that a later one might lay out differently.
  static std::uint32_t version_of(Bytes content) noexcept {
    using Wire = protozero::pbf_wire_type;
    try {
      protozero::pbf_reader profile{content.data(), content.size()};
      if (!profile.next(1000, Wire::length_delimited)) return 0;
      protozero::pbf_reader extension = profile.get_message();
      return extension.next(1, Wire::varint) ? extension.get_uint32() : 0;
    } catch (const protozero::exception&) {
      return 0;
    }
  }

  std::optional<Profile> read_batch(const FrameScanner::Found& frame) {
    const std::uint32_t version = version_of(frame.content);
    if (version == 0) {
      // After damage, this is the inside of a side record whose header was hit.
      has_foreign_frame_ = has_foreign_frame_ || !frame.after_damage;
      return std::nullopt;
    }
    if (version > kFormatVersion) {
      add_count(refused_,
                concat("it has format version ", std::to_string(version), "; use a newer sideband"),
                1);
      return std::nullopt;
    }
    auto batch = decode<Profile>(frame.content);
    const Result<void> checked = batch ? BatchChecker::check(*batch) : batch.error();
    if (checked) return std::move(*batch);
    add_count(refused_, checked.error().message, 1);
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
