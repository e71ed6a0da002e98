#pragma once

#include <dlfcn.h>
#include <elf.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "sideband/detail/os/mapping.hpp"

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

/// The dynamic section of an executable or library, as the loader has mapped it.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info) noexcept
      : base_{info.dlpi_addr}, parts_{info.dlpi_phdr, info.dlpi_phnum} {}

  [[nodiscard]] bool contains(const void* address) const noexcept {
    return part_at(PT_LOAD, number(address)) != nullptr;
  }

  /// Makes the symbols that define an original define its replacement.
  void redirect_symbols(std::span<const LibcHook> hooks) const noexcept {
    const std::span symbols{table<Elf64_Sym>(DT_SYMTAB), symbol_count()};
    if (symbols.empty()) return;
    while_writable(number(symbols.data()), symbols.size_bytes(), [&] {
      for (Elf64_Sym& symbol : symbols) {
        if (const std::uint64_t replacement = replacement_of(base_ + symbol.st_value, hooks))
          __atomic_store_n(&symbol.st_value, replacement - base_, __ATOMIC_RELEASE);
      }
    });
  }

  /// Redirects the imports that the loader has already bound to an original.
  void redirect_imports(std::span<const LibcHook> hooks) const noexcept {
    const std::span plain{table<Elf64_Rela>(DT_RELA), value(DT_RELASZ) / sizeof(Elf64_Rela)};
    const std::span calls{table<Elf64_Rela>(DT_JMPREL), value(DT_PLTRELSZ) / sizeof(Elf64_Rela)};
    for (const auto list : {plain.subspan(std::min(value(DT_RELACOUNT), plain.size())), calls}) {
      for (const Elf64_Rela& entry : list) {
        if (!is_import(entry)) continue;
        auto* const slot = pointer<std::uint64_t>(base_ + entry.r_offset);
        if (const auto replacement = replacement_of(__atomic_load_n(slot, __ATOMIC_RELAXED), hooks))
          while_writable(number(slot), sizeof *slot,
                         [&] { __atomic_store_n(slot, replacement, __ATOMIC_RELEASE); });
      }
    }
  }

 private:
  static std::uint64_t number(const void* address) noexcept {
    return reinterpret_cast<std::uintptr_t>(address);
  }

  template <class T>
  static T* pointer(std::uint64_t address) noexcept {
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  /// 0 if there is none.
  static std::uint64_t replacement_of(std::uint64_t address,
                                      std::span<const LibcHook> hooks) noexcept {
    for (const LibcHook& hook : hooks) {
      if (number(*hook.original) == address) return number(hook.replacement);
    }
    return 0;
  }

  /// The two architectures' numbers do not overlap.
  static bool is_import(const Elf64_Rela& entry) noexcept {
    const std::uint64_t type = ELF64_R_TYPE(entry.r_info);
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_AARCH64_JUMP_SLOT ||
           type == R_AARCH64_GLOB_DAT;
  }

  [[nodiscard]] const Elf64_Phdr* part_at(std::uint32_t type,
                                          std::uint64_t address) const noexcept {
    for (const Elf64_Phdr& part : parts_) {
      if (part.p_type == type && address - base_ - part.p_vaddr < part.p_memsz) return &part;
    }
    return nullptr;
  }

  /// 0 if the dynamic section lacks the tag.
  [[nodiscard]] std::uint64_t value(std::int64_t tag) const noexcept {
    for (const Elf64_Phdr& part : parts_) {
      if (part.p_type != PT_DYNAMIC) continue;
      for (auto* entry = pointer<Elf64_Dyn>(base_ + part.p_vaddr); entry->d_tag != DT_NULL;
           ++entry) {
        if (entry->d_tag == tag) return entry->d_un.d_val;
      }
    }
    return 0;
  }

  /// The loader adds the base to these addresses only where the dynamic section is writable.
  template <class T>
  [[nodiscard]] T* table(std::int64_t tag) const noexcept {
    const std::uint64_t address = value(tag);
    return pointer<T>(address != 0 && address < base_ ? base_ + address : address);
  }

  /// Only the hash table tells: the last symbol ends the chain of its highest bucket.
  [[nodiscard]] std::size_t symbol_count() const noexcept {
    const auto* const head = table<const std::uint32_t>(DT_GNU_HASH);
    if (head == nullptr) return 0;
    const std::span buckets{head + 4 + std::size_t{2} * head[2], head[0]};
    const std::uint32_t* const chains = buckets.data() + buckets.size();
    std::uint32_t last = *std::max_element(buckets.begin(), buckets.end());
    while ((chains[last - head[1]] & 1U) == 0) ++last;
    return std::size_t{last} + 1;
  }

  /// It skips `write` if a security policy keeps the memory read-only.
  template <class Write>
  void while_writable(std::uint64_t address, std::size_t size, Write write) const noexcept {
    const std::uint64_t page = address - address % page_size();
    const Elf64_Phdr* const segment = part_at(PT_LOAD, address);
    if (segment == nullptr) return;
    // The loader protects only the pages that this part fills to their end.
    const bool sealed = part_at(PT_GNU_RELRO, page + page_size() - 1) != nullptr;
    if ((segment->p_flags & PF_W) != 0 && !sealed) return write();
    const int usual = PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    if (::mprotect(pointer<void>(page), address + size - page, usual | PROT_WRITE) != 0) return;
    write();
    ::mprotect(pointer<void>(page), address + size - page, usual);
  }

  std::uint64_t base_;
  std::span<const Elf64_Phdr> parts_;
};

template <class Visit>
void for_each_loaded_object(Visit visit) noexcept {
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* argument) {
        (*static_cast<Visit*>(argument))(LoadedObject{*info});
        return 0;
      },
      &visit);
}

/// Hooks are never removed, so their code must stay loaded. Call it on a thread of the
/// application's: it takes the loader's lock.
inline void install_libc_hooks(std::span<const LibcHook> hooks) noexcept {
  void* const libc = ::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (libc == nullptr) return;
  for (const LibcHook& hook : hooks) {
    *hook.original = ::dlsym(libc, hook.name);
    if (*hook.original == nullptr) return;
  }
  const void* const in_libc = ::dlsym(libc, "gnu_get_libc_version");
  for_each_loaded_object([&](const LoadedObject& object) {
    if (object.contains(in_libc)) object.redirect_symbols(hooks);
  });
  // This waits for a library that another thread is loading. One that is loaded later gets the
  // replacements, so its imports are not touched while the loader still writes to them.
  ::dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  for_each_loaded_object([&](const LoadedObject& object) { object.redirect_imports(hooks); });
}

}  // namespace sideband::detail
