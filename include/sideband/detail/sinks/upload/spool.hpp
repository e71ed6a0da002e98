#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "sideband/detail/os/random.hpp"
#include "sideband/detail/sinks/file/recording_folder.hpp"
#include "sideband/detail/sinks/upload/progress.hpp"

namespace sideband::detail {

/// A small file that says which of one process's recordings still have to go where. Whoever has
/// locked it sends them. docs/format.md has its lines.
class Spool {
 public:
  /// What a process must have in common with another to send that one's batches.
  struct Place {
    std::string dir;
    std::string service;
    std::string destination;  ///< `Destination::identity()`.

    [[nodiscard]] std::string folder() const { return concat(dir, "/.spool"); }
  };

  /// `writer` is the one in the names of the process's recordings.
  static Result<Spool> create(const Place& place, const std::string& writer) {
    if (const auto made = make_folders(place.folder(), 0750); !made) return made.error();
    // It gets its name once it is locked and whole, so that nobody takes it for an orphan.
    Spool spool{place, writer};
    const std::string draft = spool.path_ + ".new";
    auto file = Descriptor::adopt(
        ::open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0640), draft);
    if (!file) return file.error();
    spool.file_ = std::move(*file);
    if (!spool.lock() || !spool.write() || ::rename(draft.c_str(), spool.path_.c_str()) != 0) {
      const Error failure = system_error(draft, errno);
      ::unlink(draft.c_str());
      return failure;
    }
    return spool;
  }

  /// One whose process has ended, for the same place. It also deletes the service's orphans whose
  /// recordings are all gone, and adds the unsent batches of those for this place to `lost`.
  static std::optional<Spool> adopt(const Place& place, std::uint64_t& lost) {
    auto names = list_folder(place.folder());
    if (!names || names->empty()) return std::nullopt;
    // One that cannot be finished must not always come first.
    const auto start =
        static_cast<std::ptrdiff_t>(load<std::uint64_t>(random_bytes()) % names->size());
    std::rotate(names->begin(), names->begin() + start, names->end());

    const std::string prefix = recording_prefix(place.service);
    std::optional<std::set<std::string>> writers;
    std::optional<Spool> adopted;
    for (const std::string& name : *names) {
      if (!name.starts_with(prefix) || !name.ends_with(kSuffix)) continue;
      Spool spool{place, name.substr(prefix.size(), name.size() - prefix.size() - kSuffix.size())};
      if (!spool.take_over()) continue;
      const bool ours = spool.read();
      // Its process may have been alive at the last listing.
      if (!writers || !writers->contains(spool.writer_))
        writers = writers_of_recordings(place.dir, place.service);
      if (writers && !writers->contains(spool.writer_)) {
        lost += spool.remove() ? spool.progress_.unsent() : 0;
      } else if (ours && !adopted) {
        adopted = std::move(spool);
      }
    }
    return adopted;
  }

  [[nodiscard]] const std::string& writer() const noexcept { return writer_; }
  [[nodiscard]] const UploadProgress& progress() const noexcept { return progress_; }

  /// If the disk fails, the old progress stays, and a successor sends some batches again.
  void advance(const UploadProgress& progress) {
    if (std::exchange(progress_, progress) != progress && write()) ::fdatasync(file_.get());
  }

  /// For when nothing is left to send. Returns whether it worked.
  bool remove() const noexcept { return ::unlink(path_.c_str()) == 0; }

  /// False once someone has deleted it.
  [[nodiscard]] bool exists() const noexcept {
    struct stat status {};
    return ::fstat(file_.get(), &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 0;
  }

 private:
  static constexpr std::string_view kSuffix = ".spool";
  static constexpr std::string_view kStart = "sideband-spool 1\n";
  static constexpr std::size_t kProgressWidth = 480;

  Spool(const Place& place, std::string writer)
      : writer_{std::move(writer)},
        path_{concat(place.folder(), "/", recording_prefix(place.service), writer_, kSuffix)},
        ending_{concat("\ndestination ", place.destination, "\n")} {}

  [[nodiscard]] bool lock() const noexcept { return ::flock(file_.get(), LOCK_EX | LOCK_NB) == 0; }

  bool take_over() {
    auto file = Descriptor::adopt(
        ::open(path_.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), path_);
    if (file) file_ = std::move(*file);
    return file && lock() && exists();
  }

  /// The progress has a fixed width, and lies in the first sector, so a change is never torn.
  [[nodiscard]] bool write() const {
    std::string line = progress_.text();
    line.resize(kProgressWidth, ' ');
    const std::string text = concat(kStart, line, ending_);
    return ::pwrite(file_.get(), text.data(), text.size(), 0) == static_cast<ssize_t>(text.size());
  }

  /// False if it is for another destination, or no spool that this version knows.
  bool read() {
    const std::string content = read_at(file_.get(), 0, 32768);
    std::string_view text = content;
    if (!text.starts_with(kStart) || !text.ends_with(ending_)) return false;
    text.remove_prefix(kStart.size());
    const auto progress = UploadProgress::parse(trim(take_until(text, '\n')));
    if (progress) progress_ = *progress;
    return progress.has_value();
  }

  std::string writer_;
  std::string path_;
  std::string ending_;
  Descriptor file_;
  UploadProgress progress_;
};

}  // namespace sideband::detail
