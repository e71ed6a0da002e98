#include "util/output_file.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "sideband/detail/os/descriptor.hpp"

namespace sideband::tool {
namespace {

Result<void> write_all(int fd, Bytes bytes, const std::string& name) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return system_error(concat("cannot write ", name), errno);
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return {};
}

using Produce = std::function<void(const Write&)>;

Result<void> write_pieces(int fd, const Produce& produce, const std::string& name) {
  constexpr std::size_t kBufferSize = 65536;
  Result<void> outcome;
  std::string buffer;
  produce([&](Bytes piece) {
    if (buffer.size() + piece.size() < kBufferSize) return static_cast<void>(buffer.append(piece));
    if (outcome) outcome = write_all(fd, buffer, name);
    if (outcome) outcome = write_all(fd, piece, name);
    buffer.clear();
  });
  return outcome ? write_all(fd, buffer, name) : outcome;
}

std::string& unfinished_output() noexcept {
  static std::string path;
  return path;
}

Result<void> write_file(const std::string& target, int flags, const Produce& produce,
                        const std::string& name) {
  const std::string action = concat("cannot write ", name);
  const auto file = Descriptor::adopt(
      ::open(target.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0640), action);
  return file ? write_pieces(file->get(), produce, name) : file.error();
}

}  // namespace

std::size_t output_width() {
  constexpr std::size_t kMinWidth = 40;
  constexpr std::size_t kPipeWidth = 120;
  const char* const columns = std::getenv("COLUMNS");
  std::size_t width = parse_unsigned(columns != nullptr ? columns : "").value_or(0);
  winsize window{};
  if (width == 0 && ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0) width = window.ws_col;
  return width == 0 ? kPipeWidth : std::max(width, kMinWidth);
}

Result<void> write_standard_output(Bytes bytes) {
  return write_all(STDOUT_FILENO, bytes, "to standard output");
}

Result<void> write_output(const std::string& path, const Produce& produce) {
  if (path == "-") return write_pieces(STDOUT_FILENO, produce, "to standard output");
  struct stat status {};
  if (::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    return write_file(path, O_TRUNC, produce, path);
  }
  const std::string& temporary = unfinished_output() =
      concat(path, ".", std::to_string(::getpid()), ".part");
  Result<void> outcome = write_file(temporary, O_EXCL, produce, path);
  if (outcome && std::rename(temporary.c_str(), path.c_str()) != 0) {
    outcome = system_error(concat("cannot write ", path), errno);
  }
  remove_unfinished_output();
  return outcome;
}

void remove_unfinished_output() noexcept {
  if (!unfinished_output().empty()) ::unlink(unfinished_output().c_str());
  unfinished_output().clear();
}

}  // namespace sideband::tool
