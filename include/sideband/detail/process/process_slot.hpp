#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>

#include "sideband/detail/os/loaded_notes.hpp"
#include "sideband/detail/os/saved_errno.hpp"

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

/// Makes `dlclose` leave the library that contains `address` in place. Call it on a thread of the
/// application's: it takes the loader's lock.
inline void keep_loaded(const void* address) noexcept {
  const SavedErrno saved;
  Dl_info info{};
  void* found = nullptr;
  if (::dladdr1(address, &info, &found, RTLD_DL_LINKMAP) != 0) {
    const char* const name = static_cast<const link_map*>(found)->l_name;
    if (*name != '\0') ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

/// The process-wide slot. The library that holds it, and the one that holds this code, can no
/// longer be unloaded afterwards. Call it on a thread of the application's.
inline SidebandProcessSlot& process_slot() {
  SidebandProcessSlot* first = nullptr;
  for_each_noted_object(NoteType::process_slot, [&](void* slot) {
    if (first == nullptr) first = static_cast<SidebandProcessSlot*>(slot);
  });
  if (first == nullptr) first = &sideband_process_slot;
  keep_loaded(first);
  keep_loaded(&sideband_process_slot);
  return *first;
}

/// Takes one of the slot's roles for this process; false if it has been taken already.
inline bool claim(std::int32_t& role) noexcept {
  const std::int32_t process = ::getpid();
  return __atomic_exchange_n(&role, process, __ATOMIC_ACQ_REL) != process;
}

inline void release(std::int32_t& role) noexcept { __atomic_store_n(&role, 0, __ATOMIC_RELEASE); }

}  // namespace sideband::detail
