#pragma once

#include <link.h>

#include <cstddef>
#include <cstdint>

#include "sideband/detail/os/bytes.hpp"

namespace sideband::detail {

// How several copies of our headers in one process find each other's objects: an ELF note points to
// each object. A shared symbol would not work, because executables export nothing by default, and
// version scripts and RTLD_LOCAL hide a library's symbols. None of those affects notes.

/// The types of our notes. Their meanings never change.
enum class NoteType : std::uint32_t { process_slot = 1, label_slot = 2 };

inline void* find_noted_object(Bytes notes, std::size_t alignment, NoteType type) noexcept {
  for (std::size_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
    const auto aligned = [&](std::size_t offset) {
      return (offset + alignment - 1) / alignment * alignment;
    };
    const auto note = load<Elf64_Nhdr>(notes, at);
    const Bytes name = notes.substr(at + sizeof note, note.n_namesz);
    const std::size_t content = aligned(at + sizeof note + note.n_namesz);
    at = aligned(content + note.n_descsz);
    if (at <= notes.size() && note.n_type == raw(type) && note.n_descsz == 4 &&
        until_nul(name) == "Sideband") {
      const std::uintptr_t address =
          reinterpret_cast<std::uintptr_t>(notes.data()) + content +
          static_cast<std::uintptr_t>(load<std::int32_t>(notes, content));
      return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
    }
  }
  return nullptr;
}

/// Calls `visit(object)` in load order. Call it on an
/// application thread, because it takes the dynamic loader's lock.
template <class Visit>
void for_each_noted_object(NoteType type, Visit visit) noexcept {
  auto in_module = [&](const dl_phdr_info& module) {
    for (std::size_t index = 0; index < module.dlpi_phnum; ++index) {
      const auto& part = module.dlpi_phdr[index];
      if (part.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      const Bytes notes{reinterpret_cast<const char*>(module.dlpi_addr + part.p_vaddr),
                        part.p_memsz};
      if (void* const object = find_noted_object(notes, part.p_align == 8 ? 8 : 4, type))
        visit(object);
    }
  };
  ::dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t /*size*/, void* argument) {
        (*static_cast<decltype(in_module)*>(argument))(*module);
        return 0;
      },
      &in_module);
}

}  // namespace sideband::detail
