#pragma once

#include <cstddef>
#include <cstdint>

#include "sideband/detail/os/loaded_notes.hpp"

extern "C" {

/// How `labels.hpp` reaches an agent, which may be of another release and in another library. Each
/// call acts on the calling thread's labels. The pointers stay valid for the life of the process.
struct SidebandLabelCalls {
  std::size_t size;  ///< Of this struct: calls are only ever appended.
  /// Returns what `pop` takes.
  std::uint64_t (*push)(const char* key, std::size_t key_size, const char* value,
                        std::size_t value_size) noexcept;
  void (*pop)(std::uint64_t pushed) noexcept;
  /// Copies all labels if they fit, and returns their size. `write` replaces them with such a copy.
  std::size_t (*read)(char* into, std::size_t room) noexcept;
  void (*write)(const char* bytes, std::size_t size) noexcept;
  /// For `heap.hpp`. Both are null until an agent records the heap, and are read atomically.
  void (*note_allocation)(const void* block, std::size_t size) noexcept;
  void (*note_free)(const void* block) noexcept;
};

/// Each executable and library has one, so that a label without an agent costs one load.
[[gnu::used, gnu::visibility("hidden")]] inline const SidebandLabelCalls* sideband_label_slot =
    nullptr;
}

asm(".pushsection .note.sideband, \"a\", %note\n"
    ".balign 4\n"
    ".long 9, 4, 2\n"
    ".asciz \"Sideband\"\n"
    ".balign 4\n"
    ".long sideband_label_slot - .\n"
    ".popsection");

namespace sideband::detail {

/// Null until an agent has started.
inline const SidebandLabelCalls* label_calls() noexcept {
  return __atomic_load_n(&sideband_label_slot, __ATOMIC_ACQUIRE);
}

/// Fills the slot of every executable and library that is loaded now.
inline void publish_label_calls(const SidebandLabelCalls& calls) noexcept {
  for_each_noted_object(NoteType::label_slot, [&](void* slot) {
    __atomic_store_n(static_cast<const SidebandLabelCalls**>(slot), &calls, __ATOMIC_RELEASE);
  });
}

/// Fills this library's slot from another one's, in case it was loaded after the agent started.
[[gnu::visibility("hidden")]] inline bool adopt_label_calls() noexcept {
  for_each_noted_object(NoteType::label_slot, [](void* slot) {
    const auto* const calls =
        __atomic_load_n(static_cast<const SidebandLabelCalls**>(slot), __ATOMIC_ACQUIRE);
    if (calls != nullptr) __atomic_store_n(&sideband_label_slot, calls, __ATOMIC_RELEASE);
  });
  return true;
}

}  // namespace sideband::detail
