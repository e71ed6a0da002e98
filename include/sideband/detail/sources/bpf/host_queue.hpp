#pragma once

#include <fcntl.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// Puts the agents of a host in one order, even if they have no folder or network in common.
///
/// Whoever may sample the host is in its first user namespace, whose file in procfs is the same in
/// every container. Each agent locks one byte of that, placed by its rank and then its age. The
/// kernel drops the lock when the agent dies.
class HostQueue {
 public:
  static constexpr const char* kHostsFile = "/proc/self/ns/user";

  /// A lower `precedence` comes first. It is below 8.
  HostQueue(const std::string& path, unsigned precedence)
      : place_{kFirstPlace + (std::int64_t{precedence} << kTimeBits) +
               now().time_since_epoch().count() / 64 % (std::int64_t{1} << kTimeBits)} {
    if (auto file = open_for_reading(path)) file_ = std::move(*file);
  }

  [[nodiscard]] bool works() const noexcept { return static_cast<bool>(file_); }

  /// Joins or leaves the queue, and returns whether this agent is at its head.
  bool is_first(bool joins) const noexcept {
    struct flock own = range(joins ? F_RDLCK : F_UNLCK, place_, 1);
    ::fcntl(file_.get(), F_OFD_SETLK, &own);
    struct flock ahead = range(F_WRLCK, kFirstPlace - 1, place_ - kFirstPlace + 1);
    // A longer lock is not an agent's.
    return joins && (::fcntl(file_.get(), F_OFD_GETLK, &ahead) != 0 || ahead.l_type == F_UNLCK ||
                     ahead.l_len != 1);
  }

 private:
  static constexpr unsigned kTimeBits = 54;
  static constexpr std::int64_t kFirstPlace = std::int64_t{0x53} << 56U;

  static struct flock range(short type, std::int64_t start, std::int64_t length) noexcept {
    struct flock lock {};
    lock.l_type = type;
    lock.l_whence = SEEK_SET;
    lock.l_start = start;
    lock.l_len = length;
    return lock;
  }

  std::int64_t place_;
  Descriptor file_;
};

}  // namespace sideband::detail
