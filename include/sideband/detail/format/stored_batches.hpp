#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/format/frame_scanner.hpp"

namespace sideband::detail {

/// Goes through the batches of a file, to pass them on without encoding them again. It decodes only
/// their extensions.
class StoredBatches {
 public:
  static Result<StoredBatches> open(const std::string& path) {
    auto scanner = FrameScanner::open(path);
    if (!scanner) return scanner.error();
    return StoredBatches{std::move(*scanner)};
  }

  explicit StoredBatches(FrameScanner scanner) : scanner_{std::move(scanner)} {}

  /// Moves to the next batch; false if there is none.
  bool advance() {
    while (const auto frame = next_frame()) {
      if (frame->is_side_record || batch_version(frame->content) == 0) continue;
      auto head = decode<BatchHead>(frame->content);
      if (!head) continue;
      extension_ = std::move(*head->extension);
      batch_ = {frame->offset, scanner_.position()};
      return true;
    }
    return false;
  }

  /// The present batch's extension. Nothing in it has been checked.
  [[nodiscard]] const Extension& extension() const noexcept { return extension_; }
  [[nodiscard]] std::uint64_t sequence() const noexcept { return extension_.sequence; }

  /// The present batch, with those of its parts that the file holds up to the next batch.
  StoredBatch take() {
    const std::vector<std::string> keys = part_keys(extension_);
    // A part is stored after the first batch that needs it, so read on to the next batch.
    while (scanner_.at_side_record()) {
      const auto frame = next_frame();
      // A side record was damaged, and the scanner went on to the next batch.
      if (frame && !frame->is_side_record) scanner_.seek(frame->offset);
    }
    StoredBatch batch{scanner_.read(batch_.start, batch_.end), {}, sequence()};
    std::set<std::string_view> taken;
    for (const std::string& key : keys) {
      const auto part = parts_.find(key);
      if (part == parts_.end() || !taken.insert(key).second) continue;
      batch.parts.push_back(std::make_shared<EncodedPart>(
          EncodedPart{key, scanner_.read(part->second.start, part->second.end)}));
    }
    return batch;
  }

  /// Where the last intact frame so far ends.
  [[nodiscard]] std::uint64_t intact_end() const noexcept { return intact_end_; }
  [[nodiscard]] const FrameScanner& scanner() const noexcept { return scanner_; }

  struct Range {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
  };

  /// The parts so far, by key.
  [[nodiscard]] const std::map<std::string, Range>& parts() const noexcept { return parts_; }

 private:
  std::optional<FrameScanner::Found> next_frame() {
    const auto frame = scanner_.next();
    if (!frame) return frame;
    intact_end_ = scanner_.position();
    if (!frame->is_side_record) return frame;
    const auto record = decode<SideRecord>(frame->content);
    if (record && record->part) parts_[record->part->key.bytes] = {frame->offset, intact_end_};
    return frame;
  }

  FrameScanner scanner_;
  Extension extension_;
  Range batch_;
  std::map<std::string, Range> parts_;
  std::uint64_t intact_end_ = 0;
};

}  // namespace sideband::detail
