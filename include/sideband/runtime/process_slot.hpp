#pragma once

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "sideband/os/bytes.hpp"

extern "C" {

/// What all copies of the agent in a process share, whatever their versions: fields are only ever
/// appended, and `size` says which exist. It is accessed with atomic builtins.
struct SidebandProcessSlot {
  std::uint32_t version;
  std::uint32_t size;
  std::int32_t agent_pid;      ///< The process whose agent is running. A child sees its parent's.
  std::int32_t automatic_pid;  ///< The process in which `auto.hpp` has had its one try.
};

/// Each executable and library that includes the agent has one; the first in load order is used.
[[gnu::used, gnu::visibility("hidden")]] inline SidebandProcessSlot sideband_process_slot{
    1, sizeof(SidebandProcessSlot), 0, 0};
}

// A shared symbol would not do: executables export nothing by default, and version scripts and
// RTLD_LOCAL hide the rest. So an ELF note, which all of those leave alone, points to the slot.
asm(".pushsection .note.sideband, \"a\", %note\n"
    ".balign 4\n"
    ".long 9, 4, 1\n"
    ".asciz \"Sideband\"\n"
    ".balign 4\n"
    ".long sideband_process_slot - .\n"
    ".popsection");

namespace sideband::detail {

inline SidebandProcessSlot* find_slot_note(Bytes notes, std::size_t alignment) noexcept {
  for (std::size_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
    const auto aligned = [&](std::size_t offset) {
      return (offset + alignment - 1) / alignment * alignment;
    };
    const auto note = load<Elf64_Nhdr>(notes, at);
    const Bytes name = notes.substr(at + sizeof note, note.n_namesz);
    const std::size_t content = aligned(at + sizeof note + note.n_namesz);
    at = aligned(content + note.n_descsz);
    if (at <= notes.size() && note.n_type == 1 && note.n_descsz == 4 &&
        until_nul(name) == "Sideband") {
      const std::uintptr_t address =
          reinterpret_cast<std::uintptr_t>(notes.data()) + content +
          static_cast<std::uintptr_t>(load<std::int32_t>(notes, content));
      return reinterpret_cast<SidebandProcessSlot*>(address);  // NOLINT(performance-no-int-to-ptr)
    }
  }
  return nullptr;
}

/// The process-wide slot. The library that holds it, and the one that holds this code, can no
/// longer be unloaded afterwards. Call it on a thread of the host's: it takes the loader's lock.
inline SidebandProcessSlot& process_slot() {
  struct Search {
    SidebandProcessSlot* first = nullptr;
    const char* first_library = "";
    const char* own_library = "";
  } search;
  ::dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t /*size*/, void* argument) {
        auto& found = *static_cast<Search*>(argument);
        for (std::size_t index = 0; index < module->dlpi_phnum; ++index) {
          const auto& part = module->dlpi_phdr[index];
          if (part.p_type != PT_NOTE) continue;
          // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
          const Bytes notes{reinterpret_cast<const char*>(module->dlpi_addr + part.p_vaddr),
                            part.p_memsz};
          SidebandProcessSlot* const slot = find_slot_note(notes, part.p_align == 8 ? 8 : 4);
          if (slot == &sideband_process_slot) found.own_library = module->dlpi_name;
          if (slot == nullptr || found.first != nullptr) continue;
          found.first = slot;
          found.first_library = module->dlpi_name;
        }
        return 0;
      },
      &search);
  for (const char* const library : {search.first_library, search.own_library}) {
    if (*library != '\0') ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
  return search.first != nullptr ? *search.first : sideband_process_slot;
}

/// Takes one of the slot's roles for this process; false if it has been taken already.
inline bool claim(std::int32_t& role) noexcept {
  const std::int32_t process = ::getpid();
  return __atomic_exchange_n(&role, process, __ATOMIC_ACQ_REL) != process;
}

inline void release(std::int32_t& role) noexcept { __atomic_store_n(&role, 0, __ATOMIC_RELEASE); }

}  // namespace sideband::detail
