#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/os/readable.hpp"

namespace sideband::detail {

/// The arenas that glibc's `malloc` has made for the agent's threads. With another allocator there
/// are none.
///
/// Each reserves 64 MiB of addresses, which count against `ulimit -v` and `mlockall`, so we give
/// most of them back. glibc never unmaps an arena's first heap. It grows one by `mprotect`, and
/// begins another if that fails. So a guard page that can never be made writable keeps it from the
/// addresses given back.
class MallocArenas {
 public:
  static constexpr std::uint64_t kReserved = std::uint64_t{64}
                                             << 20U;  ///< Also a heap's alignment.
  static constexpr std::uint64_t kLeastKept = std::uint64_t{256} << 10U;

  /// Call it first on a new thread, which may open a descriptor. `kept` is a power of two, up to 8
  /// MiB.
  static void trim_own(std::size_t kept) noexcept {
    constexpr std::uint64_t kFirstBlocks = 16384;
    void* volatile block = std::malloc(1);
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    std::free(block);
    const std::uint64_t heap = address - address % kReserved;
    if (address - heap > kFirstBlocks || state().are_shared.load() || !is_new(heap)) return;
    const std::size_t index = state().count++;
    const int zeros = index < kMaxArenas ? ::open("/dev/zero", O_RDONLY | O_CLOEXEC) : -1;
    if (index < kMaxArenas) state().arenas[index].heap.store(heap);
    if (zeros < 0) return;
    void* const guard = pointer(heap + kept);
    if (::mmap(guard, page_size(), PROT_READ, MAP_SHARED | MAP_FIXED, zeros, 0) == guard &&
        ::mprotect(guard, page_size(), PROT_READ | PROT_WRITE) != 0 &&
        ::munmap(pointer(heap + kept + page_size()), kReserved - kept - page_size()) == 0)
      state().arenas[index].kept.store(kept);
    ::close(zeros);
  }

  /// Where the user has capped their number, the application's threads share them. Call it on one
  /// of those.
  static void check_for_cap() noexcept {
    const char* const tunables = std::getenv("GLIBC_TUNABLES");
    state().are_shared.store(
        std::getenv("MALLOC_ARENA_MAX") != nullptr ||
        (tunables != nullptr && std::strstr(tunables, "arena_max") != nullptr));
  }

  static bool any_trimmed() noexcept {
    return std::any_of(state().arenas.begin(), state().arenas.end(),
                       [](const Arena& at) { return at.kept.load() != 0; });
  }

  /// Takes the addresses back, as far as they are still free. Call it before the application's
  /// threads may get these arenas: a block that often crosses the end of a heap is slow.
  static void restore() noexcept {
    const std::size_t page = page_size();
    const auto reserve = [](std::uint64_t start, std::size_t size, int how) {
      return ::mmap(pointer(start), size, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | how, -1, 0) == pointer(start);
    };
    for (Arena& arena : state().arenas) {
      const std::uint64_t kept = arena.kept.exchange(0);
      const std::uint64_t guard = arena.heap.load() + kept;
      for (std::uint64_t size = kReserved; kept != 0 && size > kept; size /= 2) {
        const bool needs_guard = size != kReserved;
        if (!reserve(guard + page, size - kept - (needs_guard ? 0 : page), MAP_FIXED_NOREPLACE))
          continue;
        if (!needs_guard || ::mremap(pointer(guard), 0, page, MREMAP_MAYMOVE | MREMAP_FIXED,
                                     pointer(guard - kept + size)) != MAP_FAILED)
          reserve(guard, page, MAP_FIXED);
        break;
      }
    }
  }

  /// Whether an address lies in a heap of one of them.
  static bool contain(std::uint64_t address) noexcept {
    const auto heap = read_heap(address - address % kReserved);
    return heap && std::any_of(state().arenas.begin(), state().arenas.end(), [&](const Arena& at) {
             return at.heap.load() != 0 && at.heap.load() == heap->arena - heap->arena % kReserved;
           });
  }

 private:
  static constexpr std::size_t kMaxArenas = 16;

  /// The start of each heap.
  struct Heap {
    std::uint64_t arena;  ///< In an arena's first heap, it follows this header.
    std::uint64_t previous;
    std::uint64_t size;
    std::uint64_t writable_size;
  };

  struct Arena {
    std::atomic<std::uint64_t> heap;
    std::atomic<std::uint64_t> kept;  ///< 0 unless it is trimmed.
  };

  struct State {
    std::atomic<bool> are_shared;
    std::atomic<std::size_t> count;
    std::array<Arena, kMaxArenas> arenas;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  static void* pointer(std::uint64_t address) noexcept {
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  __attribute__((no_sanitize("address", "thread"))) static std::optional<Heap> read_heap(
      std::uint64_t start) noexcept {
    if (!is_readable(start, start + 1)) return std::nullopt;
    const auto* const words = static_cast<const volatile std::uint64_t*>(pointer(start));
    return Heap{words[0], words[1], words[2], words[3]};
  }

  /// Whether it is a first heap which has hardly been used, and still has all its addresses.
  static bool is_new(std::uint64_t start) noexcept {
    const auto heap = read_heap(start);
    if (!heap || heap->arena - start - sizeof(Heap) > 32 || heap->previous != 0 ||
        heap->size == 0 || heap->size > heap->writable_size || heap->writable_size > kLeastKept)
      return false;
    // This finds an earlier guard, and the neighbour of a heap that is tuned for huge pages.
    for (std::uint64_t at = kLeastKept; at < kReserved; at *= 2) {
      if (is_readable(start + at, start + at + 1)) return false;
    }
    return ::madvise(pointer(start), kReserved, MADV_NORMAL) == 0;
  }
};

}  // namespace sideband::detail
