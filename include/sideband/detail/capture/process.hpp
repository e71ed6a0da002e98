#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/jit/jit_code.hpp"
#include "sideband/detail/tree/tree_memory.hpp"

namespace sideband::detail {

/// A process's CPU time beside what its samples stand for.
struct CpuAccount {
  ProcessCpu counted;  ///< The kernel's figure, as far as batches have it.
  Nanos sampled{};     ///< Since the agent's start.
  Nanos before_start{};
  Nanos sampled_at_reading{};
  Nanos recent_cpu{};  ///< Since the last comparison.
  Nanos sampled_at_comparison{};
  std::uint32_t flags = 0;  ///< All of `Member::flags` that were ever set.
  bool checked_program = false;
  bool has_exit_time = false;
};

/// One process of the target.
struct Process {
  TaskId id{};
  Instant started = {};
  TaskId parent{};  ///< 0 if it is unknown, or its memory is no longer a copy of that one's.
  /// A child shares its parent's until either changes.
  std::shared_ptr<AddressSpace> space = {};
  std::shared_ptr<JitCode> jit_code = {};  ///< Null until a sample needs it.
  bool owns_space = false;
  /// The kernel has shown that it belongs to the target. A member's own word is not enough to let
  /// the agent read or sample a process.
  bool confirmed = false;
  bool fork_recorded = false;
  bool in_filter = false;
  Member* member = nullptr;
  std::size_t member_index = 0;

  Instant executed_at = Instant::max();  ///< When it became another program.
  Instant ended_at = Instant::max();     ///< When it was found to be gone.
  Instant last_sampled = {};
  std::string name = {};
  CpuAccount cpu = {};

  std::uint64_t losses_seen = 0;  ///< Of mapping records.
  Instant next_look = {};         ///< For new code, at the earliest.
  bool owes_mappings = false;     ///< It has been asked to publish them.
  Nanos look_delay{};

  [[nodiscard]] bool has_ended() const noexcept { return ended_at != Instant::max(); }

  /// False once it has executed a program or stopped its `Agent`.
  [[nodiscard]] bool is_profiled_at(Instant time) const noexcept {
    const Instant left = member != nullptr ? member->left_at.get() : Instant{};
    return time < executed_at && (left == Instant{} || time < left);
  }
};

}  // namespace sideband::detail
