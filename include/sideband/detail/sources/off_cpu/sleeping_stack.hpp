#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/capture/kept_stack.hpp"
#include "sideband/detail/capture/target.hpp"
#include "sideband/detail/os/process_view.hpp"

namespace sideband::detail {

/// Reads the stack of a thread while it sleeps. Null if it is running, or may not be read.
inline std::shared_ptr<const KeptStack> read_sleeping_stack(
    Target& target, Process& process, TaskId thread, std::optional<std::uint64_t> frame_pointer) {
  const ProcessView view{process.id};
  // The number of a system call and its arguments, then the stack pointer and the instruction.
  const std::string line =
      process.confirmed
          ? read_file(view.path(concat("task/", std::to_string(raw(thread)), "/syscall")))
          : "";
  const std::vector<std::string_view> words = split(trim(line), ' ');
  if (words.size() < 3) return nullptr;
  const auto number = [&](std::size_t from_end) {
    return parse_unsigned(words[words.size() - from_end].substr(2), 16);
  };
  ThreadState state{.registers = {}, .stack = {}, .time = now()};
  state.registers.set(arch::kFramePointer, frame_pointer);
  state.registers.set(arch::kStackPointer, number(2));
  state.registers.set(arch::kProgramCounter, number(1));
  for (const std::size_t size : {std::size_t{16384}, kMaxStackBytes}) {
    const std::string bytes = view.memory(state.registers.sp(), size);
    state.stack = bytes;
    state.stack_filled_copy = bytes.size() == size;
    const RawStack& stack = target.read_stack(process, state, state.time);
    if (stack.user.empty() || bytes.empty()) break;
    if (stack.cut != Cut::stack_size || size == kMaxStackBytes)
      return KeptStack::of(target.stacks.frames(stack, target.settled), stack.cut);
  }
  return nullptr;
}

}  // namespace sideband::detail
