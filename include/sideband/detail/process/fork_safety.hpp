#pragma once

#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/os/procfs.hpp"

// Finds out whether starting a thread in a forked child is safe.

extern "C" {
// Only their addresses are used. They have names of ours, so as not to clash with their own
// headers.
[[gnu::weak, gnu::visibility("default")]] void sideband_jemalloc_mark() __asm__("mallctl");
[[gnu::weak, gnu::visibility("default")]] void sideband_gperftools_mark() __asm__("tc_malloc");
[[gnu::weak, gnu::visibility("default")]] void sideband_asan_mark() __asm__("__asan_init");
}

namespace sideband::detail {

/// The file that defines a function. Empty if that is unknown: a program without PIE has a stub for
/// each function whose address it takes, and `dlsym` returns the stub.
inline std::optional<Dl_info> file_defining(const char* function) noexcept {
  Dl_info file{};
  void* symbol = nullptr;
  if (::dladdr1(::dlsym(RTLD_DEFAULT, function), &file, &symbol, RTLD_DL_SYMENT) == 0 ||
      (symbol != nullptr && static_cast<const Elf64_Sym*>(symbol)->st_shndx == SHN_UNDEF))
    return std::nullopt;
  return file;
}

/// The file that has replaced `malloc`. Empty if none has, or if its allocator is known to be
/// unlocked when our fork handler runs in a child: those register their own handlers at their first
/// use, and so before ours. Call it on a thread of the application's: it takes the loader's lock.
inline std::string unknown_allocator() {
  if (&sideband_jemalloc_mark != nullptr || &sideband_gperftools_mark != nullptr ||
      &sideband_asan_mark != nullptr)
    return {};
  const auto glibc = file_defining("gnu_get_libc_version");
  // An allocator replaces all of these, so one without a stub is enough to find it.
  for (const char* const function : {"malloc", "calloc", "realloc", "memalign", "posix_memalign"}) {
    const auto file = file_defining(function);
    if (glibc && file && file->dli_fbase != glibc->dli_fbase)
      return *file->dli_fname != '\0' ? file->dli_fname : "the program";
  }
  return {};
}

}  // namespace sideband::detail
