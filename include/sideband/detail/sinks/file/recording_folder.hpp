#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/format/journal.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/time_text.hpp"

namespace sideband::detail {

/// A form of `name` that is safe in a path. A name that had to be changed gets a hash, so that
/// different names stay different.
inline std::string safe_file_name(std::string_view name) {
  constexpr std::size_t kMaxLength = 64;
  std::string safe{name.substr(0, kMaxLength)};
  for (char& letter : safe) {
    const bool inner = &letter != safe.data() && (letter == '-' || letter == '.');
    if (!is_alphanumeric(letter) && !inner) letter = '_';
  }
  if (safe != name || name.empty()) safe += concat("~", hex_bytes(content_key(name).substr(0, 4)));
  return safe;
}

/// The start of the names of a service's files.
inline std::string recording_prefix(std::string_view service) {
  return safe_file_name(service) + "@";
}

/// The WRITER in `SERVICE@TIME-WRITER-NUMBER.sband`, where `prefix` is `SERVICE@`. It identifies
/// the process that wrote the file. Empty for any other name.
inline std::string_view writer_of(std::string_view name, std::string_view prefix,
                                  std::string_view suffix = kRecordingSuffix) noexcept {
  if (!name.starts_with(prefix) || !name.ends_with(suffix)) return {};
  name.remove_prefix(prefix.size());
  take_until(name, '-');
  return name.substr(0, name.rfind('-'));
}

/// The processes that have left a service's files.
struct Writers {
  std::set<std::string> of_recordings;
  std::set<std::string> of_journals;
};

/// No value if the folder cannot be read.
inline std::optional<Writers> find_writers(const std::string& dir, std::string_view service) {
  const auto names = list_folder(dir);
  if (!names) return std::nullopt;
  const std::string prefix = recording_prefix(service);
  Writers writers;
  for (const std::string& name : *names) {
    writers.of_recordings.emplace(writer_of(name, prefix));
    writers.of_journals.emplace(writer_of(name, prefix, kJournalSuffix));
  }
  return writers;
}

/// One service's files in a folder that other processes and services may share.
class RecordingFolder {
 public:
  /// Each write examines all files, and each short-lived process leaves one, so their number is
  /// capped too.
  static constexpr std::size_t kMaxFiles = 10'000;

  /// `writer` identifies this process in its files' names. `cap` is in bytes, for the whole
  /// service.
  RecordingFolder(std::string path, std::string_view service, std::string writer, std::uint64_t cap)
      : path_{std::move(path)},
        prefix_{recording_prefix(service)},
        writer_{std::move(writer)},
        cap_{cap} {}

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] std::uint64_t cap() const noexcept { return cap_; }

  /// Creates the folder if it is missing, and locks it until the result is destroyed. After 200 ms
  /// it goes on without the lock, since the process that holds it may have been stopped.
  [[nodiscard]] Result<Descriptor> lock() const {
    if (::access(path_.c_str(), F_OK) != 0) {
      if (const auto made = make_folders(path_, 0750); !made) return made.error();
    }
    auto folder =
        Descriptor::adopt(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open");
    for (int attempt = 0; folder && attempt < 100; ++attempt) {
      if (::flock(folder->get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
      ::usleep(2000);
    }
    return folder;
  }

  /// Deletes the service's oldest files until `bytes` more, and one more file, fit under the caps.
  /// Journals count too. They are never deleted, but may take only a quarter of the cap.
  Result<void> make_room(std::uint64_t bytes, bool for_journal = false) const {
    const auto names = list_folder(path_);
    if (!names) return names.error();
    std::vector<ExistingFile> files;
    std::uint64_t used = 0;
    std::uint64_t in_journals = 0;
    for (const std::string& name : *names) {
      const bool is_recording = name.ends_with(kRecordingSuffix);
      if (!name.starts_with(prefix_) || !(is_recording || is_journal(name))) continue;
      std::string file = concat(path_, "/", name);
      struct stat status {};
      if (::lstat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
      const auto size = static_cast<std::uint64_t>(status.st_size);
      if (is_recording) files.push_back({to_nanos(status.st_mtim), std::move(file), size});
      used += size;
      in_journals += is_recording ? 0 : size;
    }
    if (for_journal && in_journals + bytes > cap_ / 4) return system_error("journal", ENOSPC);
    std::size_t count = files.size();
    const auto fits = [&] { return used + bytes <= cap_ && count < kMaxFiles; };
    if (fits()) return {};

    std::sort(files.begin(), files.end());
    // If only their number is too high, the smallest of the older half go first.
    if (used + bytes <= cap_) {
      std::stable_sort(files.begin(), files.begin() + kMaxFiles / 2,
                       [](const auto& left, const auto& right) { return left.size < right.size; });
    }
    int code = ENOSPC;
    for (const auto& [modified, file, size] : files) {
      if (::unlink(file.c_str()) == 0 || errno == ENOENT) {
        used -= size;
        --count;
      } else {
        code = errno;
      }
      if (fits()) return {};
    }
    return system_error("deleting old recordings to stay under SIDEBAND_MAX_DISK", code);
  }

  struct NewFile {
    Descriptor fd;
    std::string path;
    ino_t inode;
  };

  Result<NewFile> create_file() {
    auto file = create(path_of(zero_padded(files_created_ % 10000, 4), kRecordingSuffix));
    if (file) ++files_created_;
    return file;
  }

  /// The result is locked, and named after its inode. Call it with the folder's lock.
  [[nodiscard]] Result<NewFile> create_journal() const {
    auto file = create(path_of("new", kJournalSuffix));
    if (!file) return file;
    const std::string first_path =
        std::exchange(file->path, path_of(std::to_string(file->inode), kJournalSuffix));
    if (::flock(file->fd.get(), LOCK_EX | LOCK_NB) == 0 &&
        ::rename(first_path.c_str(), file->path.c_str()) == 0)
      return file;
    const Error failure = system_error(first_path, errno);
    ::unlink(first_path.c_str());
    return failure;
  }

  /// The paths of the journals of the service's other processes.
  [[nodiscard]] std::vector<std::string> journals() const {
    std::vector<std::string> paths;
    const auto names = list_folder(path_);
    if (!names) return paths;
    for (const std::string& name : *names) {
      const std::string_view writer = writer_of(name, prefix_, kJournalSuffix);
      if (!writer.empty() && writer != writer_) paths.push_back(concat(path_, "/", name));
    }
    return paths;
  }

 private:
  struct ExistingFile {
    Nanos modified;
    std::string path;
    std::uint64_t size;

    bool operator<(const ExistingFile& other) const noexcept {
      return modified != other.modified ? modified < other.modified : path < other.path;
    }
  };

  /// Recordings hold kernel addresses, so they are never readable by everyone.
  static Result<NewFile> create(const std::string& path) {
    auto fd = Descriptor::adopt(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640),
                                "creating a file");
    if (!fd) return fd.error();
    const ino_t inode = FileIdentity::of(fd->get()).value_or(FileIdentity{}).inode;
    return NewFile{std::move(*fd), path, inode};
  }

  [[nodiscard]] std::string path_of(std::string_view number, std::string_view suffix) const {
    return concat(path_, "/", prefix_, compact_utc(wall_now()), "-", writer_, "-", number, suffix);
  }

  std::string path_;
  std::string prefix_;
  std::string writer_;
  std::uint64_t cap_;
  unsigned files_created_ = 0;
};

}  // namespace sideband::detail
