#pragma once

#include <link.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "sideband/detail/os/bytes.hpp"

namespace sideband::detail {

// How several copies of our headers in one process find each other's objects: an ELF note points to
// each object. A shared symbol would not work, because executables export nothing by default, and
// version scripts and RTLD_LOCAL hide a library's symbols. None of those affects notes.

/// The types of our notes. Their meanings never change.
enum class NoteType : std::uint32_t { process_slot = 1, label_slot = 2 };

/// Calls `visit(name, type, content)` for the notes of all modules, in load order. Call it on an
/// application thread, because it takes the dynamic loader's lock.
template <class Visit>
void for_each_loaded_note(Visit visit) noexcept {
  const auto in_part = [&](Bytes notes, std::size_t alignment) {
    const auto aligned = [&](std::size_t offset) {
      return (offset + alignment - 1) / alignment * alignment;
    };
    for (std::size_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
      const auto note = load<Elf64_Nhdr>(notes, at);
      const Bytes name = notes.substr(at + sizeof note, note.n_namesz);
      const std::size_t content = aligned(at + sizeof note + note.n_namesz);
      at = aligned(content + note.n_descsz);
      if (content + note.n_descsz <= notes.size())
        visit(until_nul(name), note.n_type, notes.substr(content, note.n_descsz));
    }
  };
  auto in_module = [&](const dl_phdr_info& module) {
    for (const auto& part : std::span{module.dlpi_phdr, module.dlpi_phnum}) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      const auto* const start = reinterpret_cast<const char*>(module.dlpi_addr + part.p_vaddr);
      if (part.p_type == PT_NOTE) in_part({start, part.p_memsz}, part.p_align == 8 ? 8 : 4);
    }
  };
  ::dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t /*size*/, void* argument) {
        (*static_cast<decltype(in_module)*>(argument))(*module);
        return 0;
      },
      &in_module);
}

inline bool has_loaded_note(std::string_view wanted) noexcept {
  bool found = false;
  for_each_loaded_note([&](std::string_view name, std::uint32_t /*type*/, Bytes /*content*/) {
    found = found || name == wanted;
  });
  return found;
}

/// Calls `visit(object)` for those that our notes of one type point to. It may visit one several
/// times.
template <class Visit>
void for_each_noted_object(NoteType wanted, Visit visit) noexcept {
  for_each_loaded_note([&](std::string_view name, std::uint32_t type, Bytes content) {
    if (type != raw(wanted) || content.size() != 4 || name != "Sideband") return;
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(content.data()) +
                                   static_cast<std::uintptr_t>(load<std::int32_t>(content));
    visit(reinterpret_cast<void*>(address));  // NOLINT(performance-no-int-to-ptr)
  });
}

}  // namespace sideband::detail
