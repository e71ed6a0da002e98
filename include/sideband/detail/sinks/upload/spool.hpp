#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/os/random.hpp"
#include "sideband/detail/sinks/file/recording_folder.hpp"
#include "sideband/detail/sinks/upload/progress.hpp"

namespace sideband::detail {

/// A small file that records how far one process's batches have been uploaded, and where to. The
/// batches themselves are in its recordings. The process that holds the file's lock uploads them; a
/// spool that nobody holds is an orphan. docs/format.md describes the file.
class Spool {
 public:
  /// A process adopts only spools whose key equals its own.
  struct Key {
    std::string dir;
    std::string service;
    std::string destination;  ///< `Destination::identity()`.

    [[nodiscard]] std::string folder() const { return concat(dir, "/.spool"); }
  };

  /// `writer` is the one in the names of the process's recordings.
  static Result<Spool> create(const Key& spool_key, const std::string& writer) {
    if (const auto made = make_folders(spool_key.folder(), 0750); !made) return made.error();
    // It gets its final name only once it is locked and written, or it would look like an orphan.
    Spool spool{spool_key, writer};
    const std::string temporary = spool.path_ + ".new";
    auto file = Descriptor::adopt(
        ::open(temporary.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0640), temporary);
    if (!file) return file.error();
    spool.file_ = std::move(*file);
    if (!spool.lock() || !spool.write() || ::rename(temporary.c_str(), spool.path_.c_str()) != 0) {
      const Error failure = system_error(temporary, errno);
      ::unlink(temporary.c_str());
      return failure;
    }
    return spool;
  }

  /// Locks and returns an orphan with this key, if there is one. On the way it deletes the
  /// service's orphans whose recordings are all gone. If those had this key, it adds their unsent
  /// batches to `lost`.
  static std::optional<Spool> adopt(const Key& spool_key, std::uint64_t& lost) {
    auto names = list_folder(spool_key.folder());
    if (!names || names->empty()) return std::nullopt;
    // Start at a random spool, so that one that can never be finished does not block the others.
    const auto start =
        static_cast<std::ptrdiff_t>(load<std::uint64_t>(random_bytes()) % names->size());
    std::rotate(names->begin(), names->begin() + start, names->end());

    const std::string prefix = recording_prefix(spool_key.service);
    std::optional<Writers> writers;
    std::optional<Spool> adopted;
    for (const std::string& name : *names) {
      if (!name.starts_with(prefix) || !name.ends_with(kSuffix)) continue;
      Spool spool{spool_key,
                  name.substr(prefix.size(), name.size() - prefix.size() - kSuffix.size())};
      if (!spool.open_and_lock()) continue;
      const bool ours = spool.read();
      // List again before deleting: its process may have written a file since the last listing.
      if (!writers || !writers->of_recordings.contains(spool.writer_))
        writers = find_writers(spool_key.dir, spool_key.service);
      // Its last batches are in no recording yet. The file sink will see to that.
      if (writers && writers->of_journals.contains(spool.writer_)) continue;
      if (writers && !writers->of_recordings.contains(spool.writer_)) {
        lost += spool.remove() ? spool.progress_.unsent() : 0;
      } else if (ours && !adopted) {
        adopted = std::move(spool);
      }
    }
    return adopted;
  }

  [[nodiscard]] const std::string& writer() const noexcept { return writer_; }
  [[nodiscard]] const UploadProgress& progress() const noexcept { return progress_; }

  /// If the write fails, the old progress stays on disk, and a later process repeats some batches.
  void save(const UploadProgress& progress) {
    if (std::exchange(progress_, progress) != progress && write()) ::fdatasync(file_.get());
  }

  /// Call it when nothing is left to send. Returns whether the file was deleted.
  bool remove() const noexcept { return ::unlink(path_.c_str()) == 0; }

  /// False once someone has deleted it.
  [[nodiscard]] bool exists() const noexcept {
    struct stat status {};
    return ::fstat(file_.get(), &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 0;
  }

 private:
  static constexpr std::string_view kSuffix = ".spool";
  static constexpr std::string_view kFirstLine = "sideband-spool 1\n";
  static constexpr std::size_t kProgressWidth = 480;

  Spool(const Key& spool_key, std::string writer)
      : writer_{std::move(writer)},
        path_{
            concat(spool_key.folder(), "/", recording_prefix(spool_key.service), writer_, kSuffix)},
        last_line_{concat("\ndestination ", spool_key.destination, "\n")} {}

  [[nodiscard]] bool lock() const noexcept { return ::flock(file_.get(), LOCK_EX | LOCK_NB) == 0; }

  bool open_and_lock() {
    auto file = Descriptor::adopt(
        ::open(path_.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), path_);
    if (file) file_ = std::move(*file);
    return file && lock() && exists();
  }

  /// The progress has a fixed width and lies in the first sector, so a crash cannot leave it half
  /// written.
  [[nodiscard]] bool write() const {
    std::string line = progress_.text();
    line.resize(kProgressWidth, ' ');
    const std::string text = concat(kFirstLine, line, last_line_);
    return ::pwrite(file_.get(), text.data(), text.size(), 0) == static_cast<ssize_t>(text.size());
  }

  /// False if it is for another destination, or in a format that this release does not know.
  bool read() {
    const std::string content = read_at(file_.get(), 0, 32768);
    std::string_view text = content;
    if (!text.starts_with(kFirstLine) || !text.ends_with(last_line_)) return false;
    text.remove_prefix(kFirstLine.size());
    const auto progress = UploadProgress::parse(trim(take_until(text, '\n')));
    if (progress) progress_ = *progress;
    return progress.has_value();
  }

  std::string writer_;
  std::string path_;
  std::string last_line_;
  Descriptor file_;
  UploadProgress progress_;
};

}  // namespace sideband::detail
