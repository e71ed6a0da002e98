#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/descriptor.hpp"

namespace sideband::detail {

/// Never waits for the other end of a FIFO.
inline Result<Descriptor> open_for_reading(const std::string& path) {
  return Descriptor::adopt(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY),
                           path);
}

/// For a path that another user controls. They may have put a link to a device there, and opening
/// one can have effects. It needs procfs.
inline Result<Descriptor> open_regular_file(const std::string& path, int flags = 0,
                                            int folder = AT_FDCWD) {
  const auto place =
      Descriptor::adopt(::openat(folder, path.c_str(), O_PATH | O_CLOEXEC | flags), path);
  if (!place) return place.error();
  struct stat status {};
  if (::fstat(place->get(), &status) != 0 || !S_ISREG(status.st_mode))
    return Error{concat(path, ": not a regular file"), EINVAL};
  return open_for_reading(concat("/proc/thread-self/fd/", std::to_string(place->get())));
}

/// Up to `size` bytes at `offset`; fewer at the end of the file or on an error.
inline std::string read_at(int fd, std::uint64_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const ssize_t got =
        ::pread(fd, bytes.data() + done, size - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    done += static_cast<std::size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

/// Long work calls this between its steps, and ends early if it returns true.
using ShouldStop = std::function<bool()>;

/// Passes a file to `visit` from its start, a piece at a time.
template <class Visit>
void for_each_piece(const Descriptor& file, Visit visit, const ShouldStop& should_stop = {}) {
  constexpr std::size_t kPiece = 16384;
  for (std::uint64_t offset = 0; !should_stop || !should_stop(); offset += kPiece) {
    const std::string piece = read_at(file.get(), offset, kPiece);
    visit(Bytes{piece});
    if (piece.size() < kPiece) return;
  }
}

/// Passes each complete line of a file to `visit`, without holding the whole file.
template <class Visit>
void for_each_line(const Descriptor& file, Visit visit, const ShouldStop& should_stop = {}) {
  std::string pending;
  const auto take = [&](Bytes piece) {
    pending += piece;
    const std::size_t complete = pending.rfind('\n') + 1;
    std::string_view lines = std::string_view{pending}.substr(0, complete);
    while (!lines.empty()) visit(take_until(lines, '\n'));
    pending.erase(0, complete);
  };
  for_each_piece(file, take, should_stop);
}

/// A small file, whole. Empty if it cannot be read.
inline std::string read_file(const std::string& path) {
  std::string content;
  if (const auto file = open_for_reading(path)) {
    for_each_piece(*file, [&](Bytes piece) { content += piece; });
  }
  return content;
}

/// The whole content of a regular file that a user named. One larger than `max_size` is an error.
inline Result<std::string> read_small_file(const std::string& path, std::size_t max_size) {
  const auto file = open_for_reading(path);
  if (!file) return file.error();
  struct stat status {};
  if (::fstat(file->get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return Error{concat(path, ": not a regular file"), EINVAL};
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size > max_size)
    return Error{concat(path, ": larger than ", std::to_string(max_size >> 10U), " KiB"), EFBIG};
  return read_at(file->get(), 0, size);
}

/// Bytes that change when the file is written or replaced.
inline std::string file_version(const std::string& path) {
  struct stat status {};
  ::stat(path.c_str(), &status);
  return concat(bytes_of(status.st_ino), bytes_of(status.st_size), bytes_of(status.st_ctim));
}

/// Empty if it cannot be read.
inline std::string read_link(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = ::readlink(path.c_str(), target.data(), target.size());
  return {target.data(), size < 0 ? 0 : static_cast<std::size_t>(size)};
}

/// The names in a folder, without `.` and `..`.
inline Result<std::vector<std::string>> list_folder(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder{::opendir(path.c_str()), &::closedir};
  if (!folder) return system_error(path, errno);
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(folder.get())) {
    const std::string_view name{entry->d_name};
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

/// Creates `path` and its missing parents.
inline Result<void> make_folders(const std::string& path, mode_t mode) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (::mkdir(part.c_str(), mode) != 0 && errno != EEXIST) {
      const int code = errno;
      if (::access(part.c_str(), F_OK) != 0) return system_error(concat("mkdir ", part), code);
    }
  }
  return {};
}

/// `path`, made independent of the working folder.
inline std::string absolute_path(const std::string& path) {
  std::string folder(PATH_MAX, '\0');
  if (path.starts_with('/') || ::getcwd(folder.data(), folder.size()) == nullptr) return path;
  return concat(until_nul(folder), "/", path);
}

}  // namespace sideband::detail
