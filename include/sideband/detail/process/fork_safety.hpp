#pragma once

#include <cstdint>
#include <string>

#include "sideband/detail/os/definitions.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/os/sanitizer.hpp"

// Finds out whether starting a thread in a forked child is safe.

extern "C" {
// Only their addresses are used. They have names of ours, so as not to clash with their own
// headers.
[[gnu::weak, gnu::visibility("default")]] void sideband_jemalloc_mark() __asm__("mallctl");
[[gnu::weak, gnu::visibility("default")]] void sideband_gperftools_mark() __asm__("tc_malloc");
}

namespace sideband::detail {

/// The file that has replaced `malloc`. Empty if none has, or if its allocator is known to be
/// unlocked when our fork handler runs in a child: those register their own handlers at their first
/// use, and so before ours. Call it on a thread of the application's: it takes the loader's lock.
inline std::string unknown_allocator() {
  if (&sideband_jemalloc_mark != nullptr || &sideband_gperftools_mark != nullptr ||
      under_address_sanitizer())
    return {};
  const Definition allocator = Definition::of("malloc");
  if (allocator.file == nullptr || allocator.file == Definition::of("gnu_get_libc_version").file)
    return {};
  return allocator.is_in_program() ? "the program" : allocator.file->l_name;
}

}  // namespace sideband::detail
