#pragma once

#include <dlfcn.h>
#include <link.h>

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
}

namespace sideband::detail {

/// The file that defines a function. A program that is not position-independent has a stub for each
/// function whose address it takes, and `dlsym` returns that. The definition is then in a library.
inline const link_map* file_defining(const char* function) noexcept {
  Dl_info info{};
  const auto describe = [&](void* address, int what) {
    void* found = nullptr;
    return ::dladdr1(address, &info, &found, what) != 0 ? found : nullptr;
  };
  void* const address = ::dlsym(RTLD_DEFAULT, function);
  const auto* file = static_cast<const link_map*>(describe(address, RTLD_DL_LINKMAP));
  const auto* const symbol = static_cast<const Elf64_Sym*>(describe(address, RTLD_DL_SYMENT));
  if (file == nullptr || symbol == nullptr || symbol->st_shndx != SHN_UNDEF) return file;
  for (file = file->l_next; file != nullptr; file = file->l_next) {
    void* const library = ::dlopen(file->l_name, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    const bool defines = describe(::dlsym(library, function), RTLD_DL_LINKMAP) == file;
    ::dlclose(library);
    if (defines) break;
  }
  return file;
}

/// The file that has replaced `malloc`. Empty if none has, or if its allocator is known to be
/// unlocked when our fork handler runs in a child: those register their own handlers at their first
/// use, and so before ours. Call it on a thread of the application's: it takes the loader's lock.
inline std::string unknown_allocator() {
  if (&sideband_jemalloc_mark != nullptr || &sideband_gperftools_mark != nullptr ||
      &sideband_asan_mark != nullptr)
    return {};
  const link_map* const allocator = file_defining("malloc");
  if (allocator == nullptr || allocator == file_defining("gnu_get_libc_version")) return {};
  return *allocator->l_name != '\0' ? allocator->l_name : "the program";
}

}  // namespace sideband::detail
