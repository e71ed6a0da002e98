#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "sideband/detail/unwind/stack_walk.hpp"

namespace sideband::detail {

/// Walks copied stacks, and keeps what it learns of the code. For one thread.
class Unwinder {
 public:
  static constexpr std::size_t kMaxFrames = StackWalk::kMaxFrames;

  /// Appends the frames, leaf first. A caller's address is inside its call instruction.
  /// Returns nothing if the stack is whole.
  std::optional<Cut> unwind(const ThreadState& state, AddressSpace& space,
                            std::vector<CodeAddress>& frames, const GetJitCode& jit = {}) {
    prefetch(state.stack);
    caches_.rules.trim();
    caches_.fast_path.sync_with(space);
    StackWalk walk{caches_, state, space, jit, frames};
    const std::optional<Cut> cut = walk.run();
    root_sp_ = walk.root_sp();
    return cut;
  }

  /// After a whole stack: the stack pointer in its first frame.
  [[nodiscard]] std::uint64_t root_sp() const noexcept { return root_sp_; }

  /// Releases the tables of modules that have been unloaded.
  void release_unused() { caches_.rules.release_unused(); }

 private:
  /// Another CPU wrote the copy, so it is not in our cache. Each step depends on the one before, so
  /// without this the cache misses would come one after another.
  static void prefetch(Bytes stack) noexcept {
    constexpr std::size_t kPrefetchBytes = 2048;
    for (std::size_t at = 0; at < std::min(stack.size(), kPrefetchBytes); at += 64) {
      __builtin_prefetch(stack.data() + at);
    }
  }

  StackWalk::Caches caches_;
  std::uint64_t root_sp_ = 0;
};

}  // namespace sideband::detail
