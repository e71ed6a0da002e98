#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <string>

#include "sideband/detail/os/procfs.hpp"

// Finds out whether starting a thread in a forked child is safe.

extern "C" {
// Only their addresses are used. They have names of ours, so as not to clash with their own
// headers.
[[gnu::weak, gnu::visibility("default")]] void sideband_jemalloc_mark() __asm__("mallctl");
[[gnu::weak, gnu::visibility("default")]] void sideband_gperftools_mark() __asm__("tc_malloc");
[[gnu::weak, gnu::visibility("default")]] void sideband_asan_mark() __asm__("__asan_init");
[[gnu::weak, gnu::visibility("default")]] void sideband_tsan_mark() __asm__("__tsan_acquire");
}

namespace sideband::detail {

inline bool under_thread_sanitizer() noexcept { return &sideband_tsan_mark != nullptr; }

/// The file that has replaced `malloc`. Empty if none has, or if its allocator is known to be
/// unlocked when our fork handler runs in a child: those register their own handlers at their first
/// use, and so before ours. Call it on a thread of the application's: it takes the loader's lock.
inline std::string unknown_allocator() {
  if (&sideband_jemalloc_mark != nullptr || &sideband_gperftools_mark != nullptr ||
      &sideband_asan_mark != nullptr)
    return {};
  Dl_info allocator{};
  Dl_info library{};
  if (::dladdr(::dlsym(RTLD_DEFAULT, "malloc"), &allocator) == 0 ||
      ::dladdr(::dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library) == 0 ||
      allocator.dli_fbase == library.dli_fbase) {
    return {};
  }
  return *allocator.dli_fname != '\0' ? allocator.dli_fname : "the program";
}

}  // namespace sideband::detail
