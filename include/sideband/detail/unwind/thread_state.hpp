#pragma once

#include <cstdint>
#include <string_view>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Why a stack does not reach its thread's first frame.
enum class Cut : std::uint8_t {
  stack_size,
  stack_unreadable,
  signal_stack,
  no_unwind_info,
  unreadable_module,
  unknown_code,
  bad_frame,
  too_deep,
  hit_burst,
};

/// The name in `Health::stacks_cut`. Recordings hold these, so they never change.
inline std::string_view reason(Cut cut) noexcept {
  switch (cut) {
    case Cut::stack_size: return "stack_size";
    case Cut::stack_unreadable: return "stack_unreadable";
    case Cut::signal_stack: return "signal_stack";
    case Cut::no_unwind_info: return "no_unwind_info";
    case Cut::unreadable_module: return "unreadable_module";
    case Cut::unknown_code: return "unknown_code";
    case Cut::bad_frame: return "bad_frame";
    case Cut::too_deep: return "too_deep";
    case Cut::hit_burst: return "hit_burst";
  }
  return {};
}

/// A thread's user state at a sample.
struct ThreadState {
  Registers registers;
  Bytes stack;
  bool stack_filled_copy = false;  ///< The stack may go on past the copy.
  Instant time;
  /// The return addresses along the chain of frame pointers, if it was followed when the sample was
  /// taken.
  Bytes chain = {};
};

}  // namespace sideband::detail
