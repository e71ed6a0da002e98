#pragma once

#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "sideband/detail/os/malloc_arena.hpp"
#include "sideband/detail/os/own_memory.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// The ranges of the address space that are not the agent's, given the text of `maps`.
inline std::vector<OwnMemory::Range> application_ranges(std::string_view maps,
                                                        const std::vector<OwnMemory::Range>& own) {
  std::vector<OwnMemory::Range> ranges;
  for (const std::string_view line : split(maps, '\n')) {
    const auto area = parse_memory_area(line);
    // The kernel locks none of these, or they are the unused part of one of our arenas.
    if (!area || area->path.starts_with("[v") || area->path.starts_with("anon_inode:") ||
        (line.find(" ---p ") != std::string_view::npos && MallocArenas::contain(area->start)))
      continue;
    std::uint64_t start = area->start;
    for (const auto& [own_start, own_end] : own) {
      if (own_end <= start || own_start >= area->end) continue;
      if (start < own_start) ranges.emplace_back(start, own_start);
      start = own_end;
    }
    if (start < area->end) ranges.emplace_back(start, area->end);
  }
  return ranges;
}

/// Like `mlockall`, which is `lock_all`, but without the agent's memory. That would be filled, and
/// would count against RLIMIT_MEMLOCK.
inline int lock_application_memory(int flags, int (*lock_all)(int)) {
  const int saved_errno = errno;
  const auto address = [](std::uint64_t number) {
    return reinterpret_cast<const void*>(number);  // NOLINT(performance-no-int-to-ptr)
  };
  if ((flags & MCL_FUTURE) != 0) OwnMemory::unlock_later_ranges();
  if ((flags & MCL_CURRENT) == 0) return lock_all(flags);
  const std::vector<OwnMemory::Range> own = OwnMemory::ranges();
  const auto ranges = application_ranges(read_file("/proc/thread-self/maps"), own);
  if (ranges.empty()) return lock_all(flags);

  // This fills nothing, and leaves the checks to the kernel.
  if (lock_all(flags | MCL_ONFAULT) == 0) {
    for (const auto& [start, end] : own) ::munlock(address(start), end - start);
  } else {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    std::uint64_t size = 0;
    for (const auto& [start, end] : ranges) size += end - start;
    if (errno != ENOMEM || size > limit.rlim_cur) return -1;
  }
  if ((flags & MCL_FUTURE) != 0) lock_all(flags & ~MCL_CURRENT);
  // Like the kernel, it ignores a range that cannot be filled.
  for (const auto& [start, end] : ranges)
    ::mlock2(address(start), end - start, (flags & MCL_ONFAULT) != 0 ? MLOCK_ONFAULT : 0U);
  errno = saved_errno;
  return 0;
}

}  // namespace sideband::detail
