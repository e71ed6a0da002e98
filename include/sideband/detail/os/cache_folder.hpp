#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// The folder that the agents on a host share. Members of its group may read it. Each use opens and
/// checks it again, so any thread may hold a copy, and the folder may be deleted and made again.
class CacheFolder {
 public:
  /// The error code for a folder or file that another user could have written.
  static constexpr int kUntrusted = EKEYREJECTED;

  explicit CacheFolder(std::string path) : path_{std::move(path)} {
    // With a slash at the end, the kernel would follow a symbolic link despite O_NOFOLLOW.
    while (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
  }

  [[nodiscard]] const std::string& path() const noexcept { return path_; }

  /// Makes the folder if it is missing. A failure shows when the folder is opened.
  void create() const {
    static_cast<void>(make_folders(path_.substr(0, path_.rfind('/') + 1), 0755));
    if (::mkdir(path_.c_str(), 0700) != 0) return;
    if (const auto folder = open()) ::fchmod(folder->get(), 02750);
  }

  [[nodiscard]] Result<Descriptor> open() const {
    struct stat status {};
    if (::lstat(path_.c_str(), &status) == 0 && S_ISLNK(status.st_mode)) {
      return Error{concat(path_, " is a symbolic link"), kUntrusted};
    }
    return adopt_if_trusted(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
                            path_);
  }

  [[nodiscard]] Result<Descriptor> open_file(const std::string& name, int flags = O_RDONLY) const {
    const auto folder = open();
    if (!folder) return folder.error();
    auto file = adopt_if_trusted(
        ::openat(folder->get(), name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0640),
        concat(path_, "/", name));
    if (file && (flags & O_CREAT) != 0) ::fchmod(file->get(), 0640);  // Whatever the umask.
    return file;
  }

  /// Writes a file atomically. It stays locked until the result is destroyed.
  Result<Descriptor> publish(const std::string& name, std::initializer_list<Bytes> pieces) const {
    const std::string temporary = concat(
        name, ".", hex(static_cast<std::uint64_t>(now().time_since_epoch().count())), ".part");
    auto file = open_file(temporary, O_WRONLY | O_CREAT | O_EXCL);
    if (!file) return file;
    ::flock(file->get(), LOCK_EX | LOCK_NB);
    errno = ENOSPC;  // A short write sets no errno, and means that the disk is full.
    const auto write = [&](Bytes piece) {
      return ::write(file->get(), piece.data(), piece.size()) == std::ssize(piece);
    };
    if (std::all_of(pieces.begin(), pieces.end(), write) && rename(temporary, name)) return file;
    const Error error = system_error(concat(path_, "/", name), errno);
    remove(temporary);
    return error;
  }

  /// Removes what was left by those who were killed in `publish`, of files whose names end so.
  void remove_unfinished(std::string_view ending) const {
    for (const std::string& name : names()) {
      if (!name.ends_with(".part") || name.find(concat(ending, ".")) == std::string::npos) continue;
      const auto file = open_file(name);
      if (file && ::flock(file->get(), LOCK_SH | LOCK_NB) == 0) remove(name);
    }
  }

  bool rename(const std::string& from, const std::string& to) const {
    const auto folder = open();
    return folder && ::renameat(folder->get(), from.c_str(), folder->get(), to.c_str()) == 0;
  }

  void remove(const std::string& name) const {
    if (const auto folder = open()) ::unlinkat(folder->get(), name.c_str(), 0);
  }

  [[nodiscard]] std::vector<std::string> names() const {
    auto names = open() ? list_folder(path_) : Error{};
    return names ? std::move(*names) : std::vector<std::string>{};
  }

 private:
  static Result<Descriptor> adopt_if_trusted(int fd, const std::string& path) {
    auto file = Descriptor::adopt(fd, path);
    struct stat status {};
    if (!file || ::fstat(fd, &status) != 0) return file;
    if (status.st_uid != 0 && status.st_uid != ::geteuid()) {
      return Error{concat(path, " belongs to another user"), kUntrusted};
    }
    if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
      return Error{concat(path, " can be written by other users"), kUntrusted};
    }
    return file;
  }

  std::string path_;
};

}  // namespace sideband::detail
