#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// Whether this process can read a range of its memory. It is async-signal-safe.
///
/// `rt_sigprocmask` reads its mask before it refuses a wrong operation, and every sandbox allows
/// it.
inline bool is_readable(std::uint64_t start, std::uint64_t end) noexcept {
  constexpr std::uint64_t kPage = 4096;  // No page is smaller.
  for (std::uint64_t page = start - start % kPage; page < end; page += kPage) {
    ::syscall(SYS_rt_sigprocmask, ~0L, page + 8, nullptr, 8UL);
    if (errno != EINVAL) return false;
  }
  return start <= end;
}

}  // namespace sideband::detail
