#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/os/readable.hpp"

namespace sideband::detail {

/// The start of each heap of a thread's arena in glibc.
struct ArenaHeap {
  std::uint64_t arena;  ///< It follows this header in an arena's first heap.
  std::uint64_t previous;
  std::uint64_t size;
  std::uint64_t writable_size;

  static constexpr std::uint64_t kReserved = std::uint64_t{64} << 20U;  ///< Also its alignment.
  static constexpr std::uint64_t kLeastKept = std::uint64_t{256} << 10U;

  /// Whether `start` is that of a first heap which has hardly been used, and still has all its
  /// addresses.
  __attribute__((no_sanitize("address", "thread"))) static bool is_new(char* start) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    if (!is_readable(address, address + 1)) return false;
    const auto* const heap = reinterpret_cast<const volatile ArenaHeap*>(start);
    if (heap->arena - address - sizeof(ArenaHeap) > 32 || heap->previous != 0 || heap->size == 0 ||
        heap->size > heap->writable_size || heap->writable_size > kLeastKept)
      return false;
    // This finds an earlier guard, and the neighbour of a heap that is tuned for huge pages.
    for (std::uint64_t at = kLeastKept; at <= std::uint64_t{8} << 20U; at *= 2) {
      if (is_readable(address + at, address + at + 1)) return false;
    }
    return ::madvise(start, kReserved, MADV_NORMAL) == 0;
  }
};

/// glibc's `malloc` reserves 64 MiB of addresses for each new thread, which count against `ulimit
/// -v` and `mlockall`. This gives back all but `kept` bytes, a power of two from 256 KiB to 8 MiB.
/// Call it first on a new thread. With another allocator it does nothing.
///
/// glibc never unmaps an arena's first heap. It grows one by `mprotect`, and begins another if that
/// fails. So a guard page that can never be made writable keeps it from the addresses given back.
inline void trim_malloc_arena(std::size_t kept) noexcept {
  constexpr std::uint64_t kFirstBlocks = 16384;
  void* volatile block = std::malloc(1);
  const auto address = reinterpret_cast<std::uintptr_t>(block);
  std::free(block);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a heap is found by its alignment.
  char* const heap = reinterpret_cast<char*>(address - address % ArenaHeap::kReserved);
  if (address % ArenaHeap::kReserved > kFirstBlocks || !ArenaHeap::is_new(heap)) return;

  const int zeros = ::open("/dev/zero", O_RDONLY | O_CLOEXEC);
  if (zeros < 0) return;
  char* const guard = heap + kept;
  if (::mmap(guard, page_size(), PROT_READ, MAP_SHARED | MAP_FIXED, zeros, 0) == guard &&
      ::mprotect(guard, page_size(), PROT_READ | PROT_WRITE) != 0)
    ::munmap(guard + page_size(), ArenaHeap::kReserved - kept - page_size());
  ::close(zeros);
}

}  // namespace sideband::detail
