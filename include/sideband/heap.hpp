#pragma once

// Tells the agent of the blocks of an allocator that it cannot wrap: one that is linked statically,
// or the application's own arena. docs/memory.md has examples.
//
// Both calls work with any agent in the process, and do nothing unless it records the heap. They
// take no lock and allocate nothing.

#include <cstddef>

#include "sideband/labels.hpp"

namespace sideband::inline v0_3_0 {

/// Call it after a block has been allocated.
[[gnu::always_inline]] inline void note_allocation(const void* block, std::size_t size) noexcept {
  const SidebandLabelCalls* const calls = detail::label_calls();
  if (calls == nullptr || calls->size < sizeof *calls) return;
  if (auto* const note = __atomic_load_n(&calls->note_allocation, __ATOMIC_ACQUIRE))
    note(block, size);
}

/// Call it before the block is freed.
[[gnu::always_inline]] inline void note_free(const void* block) noexcept {
  const SidebandLabelCalls* const calls = detail::label_calls();
  if (calls == nullptr || calls->size < sizeof *calls) return;
  if (auto* const note = __atomic_load_n(&calls->note_free, __ATOMIC_ACQUIRE)) note(block);
}

}  // namespace sideband::inline v0_3_0
