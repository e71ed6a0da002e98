#pragma once

#include <dlfcn.h>
#include <link.h>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// The function that the application's calls of some name reach.
struct Definition {
  void* address = nullptr;
  const link_map* file = nullptr;

  /// The program calls its own functions directly, so no hook would see those calls.
  [[nodiscard]] bool is_in_program() const noexcept {
    return file != nullptr && file->l_prev == nullptr;
  }

  /// Empty if nothing defines it. It takes the loader's lock.
  static Definition of(const char* name) noexcept {
    Definition found = at(::dlsym(RTLD_DEFAULT, name));
    // A program without PIE has a stub for each function whose address it takes.
    const bool is_stub = found.is_in_program() && !is_defined(found.address);
    for (const link_map* next = is_stub ? found.file->l_next : nullptr; next != nullptr;
         next = next->l_next) {
      void* const library = ::dlopen(next->l_name, RTLD_LAZY | RTLD_NOLOAD);
      found = library != nullptr ? at(::dlsym(library, name)) : Definition{};
      if (found.file == next) break;
    }
    ::dlerror();
    return found;
  }

 private:
  static Definition at(void* address) noexcept {
    Dl_info unused{};
    void* file = nullptr;
    if (address == nullptr || ::dladdr1(address, &unused, &file, RTLD_DL_LINKMAP) == 0) return {};
    return {address, static_cast<const link_map*>(file)};
  }

  static bool is_defined(void* address) noexcept {
    Dl_info unused{};
    void* symbol = nullptr;
    ::dladdr1(address, &unused, &symbol, RTLD_DL_SYMENT);
    return symbol == nullptr || static_cast<const Elf64_Sym*>(symbol)->st_shndx != SHN_UNDEF;
  }
};

}  // namespace sideband::detail
