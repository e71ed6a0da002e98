#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <string>

#include "sideband/detail/sinks/upload/spool.hpp"

namespace sideband::detail {

/// An empty file beside the spools. It says that a process has just waited in vain for the server
/// at its exit, so that the next few need not.
class StallMark {
 public:
  explicit StallMark(const Spool::Key& spool_key)
      : path_{concat(spool_key.folder(), "/", recording_prefix(spool_key.service), "stalled")} {}

  [[nodiscard]] bool is_recent() const noexcept {
    struct stat status {};
    return ::lstat(path_.c_str(), &status) == 0 &&
           std::chrono::abs(wall_now() - WallTime{to_nanos(status.st_mtim)}) <
               std::chrono::seconds{10};
  }

  void set() const {
    clear();
    static_cast<void>(Descriptor::adopt(
        ::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640), path_));
  }

  void clear() const noexcept { ::unlink(path_.c_str()); }

 private:
  std::string path_;
};

}  // namespace sideband::detail
