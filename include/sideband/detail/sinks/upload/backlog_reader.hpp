#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/format/stored_batches.hpp"
#include "sideband/detail/sinks/file/recording_folder.hpp"

namespace sideband::detail {

/// Reads one process's batches back from its recordings, in order. Meanwhile the files may grow,
/// and the oldest may be deleted.
class BacklogReader {
 public:
  BacklogReader(std::string dir, std::string service, std::string writer)
      : dir_{std::move(dir)}, service_{std::move(service)}, writer_{std::move(writer)} {}

  /// The first batch with at least this number; empty if there is none. `sequence` must not fall
  /// from call to call. After an error it is unknown whether there is such a batch.
  Result<std::optional<StoredBatch>> from(std::uint64_t sequence, const ShouldStop& should_stop) {
    if (auto batch = read_from_open_file(sequence, should_stop)) return batch;
    const auto files = files_by_first_batch();
    if (!files) return files.error();
    auto file = files->upper_bound(sequence);
    if (file != files->begin()) --file;
    for (; file != files->end() && !should_stop(); ++file) {
      auto opened = StoredBatches::open(file->second);
      if (!opened && opened.error().code != ENOENT) return opened.error();
      if (opened) file_ = std::move(*opened);
      if (auto batch = read_from_open_file(sequence, should_stop)) return batch;
    }
    if (should_stop()) return Error{"there is no time left", ETIMEDOUT};
    return std::optional<StoredBatch>{};
  }

  /// Closes the file, and frees its buffers.
  void close() noexcept { file_.reset(); }

 private:
  std::optional<StoredBatch> read_from_open_file(std::uint64_t sequence,
                                                 const ShouldStop& should_stop) {
    while (file_ && file_->advance() && !should_stop()) {
      if (file_->sequence() >= sequence) return file_->take();
    }
    close();
    return std::nullopt;
  }

  /// The times in the files' names do not give their order, since the clock may have been set back.
  [[nodiscard]] Result<std::map<std::uint64_t, std::string>> files_by_first_batch() const {
    const auto names = list_folder(dir_);
    if (!names && names.error().code != ENOENT) return names.error();
    std::map<std::uint64_t, std::string> files;
    if (!names) return files;
    const std::string prefix = recording_prefix(service_);
    for (const std::string& name : *names) {
      if (writer_of(name, prefix) != writer_) continue;
      const std::string path = concat(dir_, "/", name);
      auto file = StoredBatches::open(path);
      if (!file && file.error().code != ENOENT) return file.error();
      if (file && file->advance()) files[file->sequence()] = path;
    }
    return files;
  }

  std::string dir_;
  std::string service_;
  std::string writer_;
  std::optional<StoredBatches> file_;
};

}  // namespace sideband::detail
