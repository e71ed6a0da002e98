#pragma once

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "sideband/detail/os/loaded_object.hpp"

// Replaces functions of the C library in a running process, without exporting a symbol.
//
// It changes the C library's own symbol table, which all later look-ups read, and each table of
// imports that already has the function's address. A library that wraps the same function therefore
// stays in front, and a hook calls nothing but the C library.

namespace sideband::detail {

struct LibcHook {
  const char* name;
  void* replacement;
  void** original;  ///< Set before the replacement is first called.
};

template <class Function>
LibcHook make_hook(const char* name, Function* replacement, Function*& original) noexcept {
  return {name, reinterpret_cast<void*>(replacement), reinterpret_cast<void**>(&original)};
}

/// Whether variables that were initialized with a function's address get the hook's too.
enum class HookedPointers : std::uint8_t { imports, also_variables };

/// Sends the calls of each `original` that is not null to its replacement. Hooks are never removed,
/// so their code must stay loaded. It takes the loader's locks, so an agent's thread must keep
/// forks out.
inline void redirect_to_hooks(std::span<const LibcHook> hooks, HookedPointers pointers) noexcept {
  const auto replacement_of = [&](std::uint64_t address) -> std::uint64_t {
    for (const LibcHook& hook : hooks) {
      if (address != 0 && reinterpret_cast<std::uintptr_t>(*hook.original) == address)
        return reinterpret_cast<std::uintptr_t>(hook.replacement);
    }
    return 0;
  };
  for_each_loaded_object([&](const LoadedObject& object) {
    if (std::any_of(hooks.begin(), hooks.end(),
                    [&](const LibcHook& at) { return object.contains(*at.original); }))
      object.redirect_symbols(replacement_of);
  });
  // This waits for a library that another thread is loading. One that is loaded later gets the
  // replacements, so its imports are not touched while the loader still writes to them.
  ::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  for_each_loaded_object([&](const LoadedObject& object) {
    object.redirect_imports([&](const LoadedObject::Import& import) {
      return import.is_data && pointers == HookedPointers::imports ? 0
                                                                   : replacement_of(import.address);
    });
  });
}

/// Wraps the C library's own functions.
inline void install_libc_hooks(std::span<const LibcHook> hooks) noexcept {
  void* const libc = ::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (libc == nullptr) return;
  for (const LibcHook& hook : hooks) {
    *hook.original = ::dlsym(libc, hook.name);
    if (*hook.original == nullptr) return;
  }
  redirect_to_hooks(hooks, HookedPointers::imports);
}

}  // namespace sideband::detail
