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

Result<void> write_file(const std::string& target, int flags, Bytes bytes,
                        const std::string& name) {
  const std::string action = concat("cannot write ", name);
  const auto file = Descriptor::adopt(
      ::open(target.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0640), action);
  return file ? write_all(file->get(), bytes, name) : file.error();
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

Result<void> write_output(const std::string& path, Bytes bytes) {
  if (path == "-") return write_standard_output(bytes);
  struct stat status {};
  if (::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    return write_file(path, O_TRUNC, bytes, path);
  }
  const std::string temporary = concat(path, ".", std::to_string(::getpid()), ".part");
  Result<void> outcome = write_file(temporary, O_EXCL, bytes, path);
  if (outcome && std::rename(temporary.c_str(), path.c_str()) != 0) {
    outcome = system_error(concat("cannot write ", path), errno);
  }
  if (!outcome) ::unlink(temporary.c_str());
  return outcome;
}

}  // namespace sideband::tool
