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

/// Reads one process's batches back from its recordings, in order. They may grow, and the oldest
/// may be deleted, meanwhile.
class Backlog {
 public:
  Backlog(std::string dir, std::string service, std::string writer)
      : dir_{std::move(dir)}, service_{std::move(service)}, writer_{std::move(writer)} {}

  /// The first batch with at least this number; empty if there is none. Numbers only grow from call
  /// to call. An error means that there may be one.
  Result<std::optional<StoredBatch>> from(std::uint64_t sequence, const ShouldStop& should_stop) {
    if (auto batch = read_on(sequence, should_stop)) return batch;
    const auto files = files_by_first_batch();
    if (!files) return files.error();
    auto file = files->upper_bound(sequence);
    if (file != files->begin()) --file;
    for (; file != files->end() && !should_stop(); ++file) {
      auto opened = StoredBatches::open(file->second);
      if (!opened && opened.error().code != ENOENT) return opened.error();
      if (opened) open_ = std::move(*opened);
      if (auto batch = read_on(sequence, should_stop)) return batch;
    }
    if (should_stop()) return Error{"there is no time left", ETIMEDOUT};
    return std::optional<StoredBatch>{};
  }

  /// Lets go of the file and its buffers.
  void close() noexcept { open_.reset(); }

 private:
  std::optional<StoredBatch> read_on(std::uint64_t sequence, const ShouldStop& should_stop) {
    while (open_ && open_->advance() && !should_stop()) {
      if (open_->sequence() >= sequence) return open_->take();
    }
    close();
    return std::nullopt;
  }

  /// Names would not do, since the clock may be set back.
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
  std::optional<StoredBatches> open_;
};

}  // namespace sideband::detail
