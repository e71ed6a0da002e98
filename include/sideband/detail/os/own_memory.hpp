#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// The ranges of addresses that the agent has mapped for itself, so that the application's
/// `mlockall` can leave them out. It is async-signal-safe.
class OwnMemory {
 public:
  using Range = std::pair<std::uint64_t, std::uint64_t>;  ///< Its start and end.

  /// Past the table's size, a range counts as the application's.
  static void add(const void* start, std::size_t size) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    if (state().unlocks.load() && !is_unlocking_forbidden()) ::munlock(start, size);
    for (Entry& entry : state().entries) {
      if (std::uint64_t none = 0; entry.start.compare_exchange_strong(none, address))
        return entry.size.store(size);
    }
  }

  static void remove(const void* start) noexcept {
    for (Entry& entry : state().entries) {
      if (entry.start.load() != reinterpret_cast<std::uintptr_t>(start)) continue;
      entry.size.store(0);
      return entry.start.store(0);
    }
  }

  /// In address order. This one allocates.
  static std::vector<Range> ranges() {
    std::vector<Range> found;
    for (const Entry& entry : state().entries) {
      const std::uint64_t start = entry.start.load();
      if (const std::uint64_t size = entry.size.load(); start != 0 && size != 0)
        found.emplace_back(start, start + size);
    }
    std::sort(found.begin(), found.end());
    return found;
  }

  /// From now on `add` undoes the effect of `MCL_FUTURE`.
  static void unlock_later_ranges() noexcept { state().unlocks.store(true); }

  /// A seccomp filter may kill for the calls that lock or unlock a range.
  static void forbid_unlocking() noexcept { state().forbidden.store(true); }
  static bool is_unlocking_forbidden() noexcept { return state().forbidden.load(); }

 private:
  struct Entry {
    std::atomic<std::uint64_t> start;
    std::atomic<std::uint64_t> size;
  };

  struct State {
    std::atomic<bool> unlocks;
    std::atomic<bool> forbidden;
    std::array<Entry, 250> entries;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }
};

}  // namespace sideband::detail
