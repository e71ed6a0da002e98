#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "sideband/detail/os/loaded_notes.hpp"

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

asm(".pushsection .note.sideband, \"a\", %note\n"
    ".balign 4\n"
    ".long 9, 4, 1\n"
    ".asciz \"Sideband\"\n"
    ".balign 4\n"
    ".long sideband_process_slot - .\n"
    ".popsection");

namespace sideband::detail {

/// The process-wide slot. The library that holds it, and the one that holds this code, can no
/// longer be unloaded afterwards. Call it on a thread of the application's: it takes the loader's
/// lock.
inline SidebandProcessSlot& process_slot() {
  struct Search {
    SidebandProcessSlot* first = nullptr;
    const char* first_library = "";
    const char* own_library = "";
  } search;
  for_each_noted_object(NoteType::process_slot, [&](void* slot, const char* library) {
    if (slot == &sideband_process_slot) search.own_library = library;
    if (search.first != nullptr) return;
    search.first = static_cast<SidebandProcessSlot*>(slot);
    search.first_library = library;
  });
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
