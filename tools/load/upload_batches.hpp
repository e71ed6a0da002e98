#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "load/batch_preparer.hpp"
#include "model/compact.hpp"
#include "reading/open_recording.hpp"
#include "reading/recordings.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/stored_batches.hpp"
#include "util/progress.hpp"
#include "util/range_set.hpp"

namespace sideband::tool {

/// The selected part of a batch; empty if there is none. A changed batch gets a new instance id.
/// Otherwise a collector would later discard the whole batch as a repeat.
inline Result<std::optional<StoredBatch>> part_to_send(StoredBatch stored,
                                                       BatchPreparer& preparer) {
  if (!preparer.has_options()) return std::optional{std::move(stored)};
  auto batch = decode_batch_frame(stored.frame);
  if (!batch) return batch.error();
  const ProfileKind* const kind = find_kind(batch->extension->kind);
  const FilterResult result =
      preparer.prepare(*batch, kind != nullptr ? kind->aggregation : Aggregation::sum);
  if (result == FilterResult::unchanged) return std::optional{std::move(stored)};
  if (result == FilterResult::dropped || batch->samples.empty())
    return std::optional<StoredBatch>{};
  std::string& instance = batch->extension->instance;
  instance = hex_bytes(content_key(concat(instance, " ", preparer.filter().identity())));
  auto writer = FrameWriter::create();
  auto frame = writer ? writer->batch(encode(without_unused(std::move(*batch)))) : writer.error();
  if (!frame) return frame.error();
  stored.frame = std::move(*frame);
  return std::optional{std::move(stored)};
}

/// Reads the selected batches of some files, each once, still encoded as they are stored.
class UploadBatches {
 public:
  UploadBatches(std::vector<RecordingPath> files, const Selection& selection, Progress& progress)
      : files_{std::move(files)}, preparer_{files_, selection}, progress_{&progress} {
    for (const RecordingPath& file : files_) {
      struct stat status {};
      if (::stat(file.path.c_str(), &status) == 0)
        total_bytes_ += static_cast<std::uint64_t>(status.st_size);
    }
  }

  std::optional<StoredBatch> next() {
    while (open_ || open_next()) {
      while (open_->advance()) {
        ++findings_.batches;
        RangeSet& seen = seen_[open_->extension().instance];
        if (seen.contains(open_->sequence())) continue;
        seen.add(open_->sequence(), open_->sequence() + 1);
        auto batch = part_to_send(open_->take(), preparer_);
        if (batch && *batch) return std::move(*batch);
        if (batch) continue;
        add_count(findings_.refused, batch.error().message, 1);
        ++refused_;
      }
      close();
    }
    return std::nullopt;
  }

  [[nodiscard]] double percent() const {
    const std::uint64_t done = done_bytes_ + (open_ ? open_->scanner().position() : 0);
    return std::min(100.0, 100 * static_cast<double>(done) / static_cast<double>(total_bytes_ + 1));
  }

  [[nodiscard]] bool all_read() const noexcept { return totals_.unreadable_files + refused_ == 0; }
  [[nodiscard]] const BatchPreparer& preparer() const noexcept { return preparer_; }

 private:
  bool open_next() {
    while (!open_ && next_file_ < files_.size()) {
      const RecordingPath& file = files_[next_file_++];
      // A server that got a part of a batch would later discard the whole one as a repeat.
      if (is_journal(file.path) &&
          (is_copy_of_journal(file.path) || !open_abandoned_journal(file.path))) {
        progress_->clear();
        print_message(concat("skipped ", file.path, ": its process may still be running"));
        continue;
      }
      auto opened = open_recording(file.path);
      if (opened) {
        open_.emplace(std::move(*opened));
      } else if (file.named || opened.error().code != ENOENT) {
        progress_->clear();
        print_message(opened.error().message);
        ++totals_.unreadable_files;
      }
    }
    return open_.has_value();
  }

  void close() {
    findings_.size = open_->scanner().size();
    findings_.damaged_bytes = open_->scanner().damaged_bytes();
    add_count(findings_.refused, "it would expand past the limit of 64 MiB",
              open_->scanner().oversized_frames());
    findings_.is_recording = findings_.batches != 0 || !findings_.refused.empty();
    progress_->clear();
    report_findings(files_[next_file_ - 1], findings_, totals_);
    done_bytes_ += std::exchange(findings_, {}).size;
    open_.reset();
  }

  std::vector<RecordingPath> files_;
  BatchPreparer preparer_;
  Progress* progress_;
  std::size_t next_file_ = 0;
  std::optional<StoredBatches> open_;
  FileFindings findings_;
  ReadTotals totals_;
  std::map<std::string, RangeSet> seen_;  ///< By agent instance.
  std::uint64_t refused_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t done_bytes_ = 0;
};

}  // namespace sideband::tool
