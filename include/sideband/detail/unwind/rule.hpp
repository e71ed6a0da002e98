#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "sideband/detail/unwind/expression.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Where the caller's value of a register is. With no expression, the register is unchanged if
/// callees preserve it, and otherwise unknown.
struct RegisterRule {
  Expression expression;
  bool in_memory = false;  ///< The expression gives an address, not the value.
};

/// A rule in its full form, for the few frames that the compact one cannot describe.
struct GeneralRule {
  Expression cfa;
  std::array<RegisterRule, arch::kRegisterCount> registers;
};

/// How to get from a frame to its caller. The CFA is the caller's stack pointer.
struct Rule {
  enum class Kind : std::uint8_t {
    missing,      ///< There are no unwind tables for this address.
    compact,      ///< The offsets below describe the frame.
    general,      ///< See `general`.
    outermost,    ///< A thread's first frame.
    fiber_base,   ///< Not a frame, but the address that a fiber's entry returns to.
    implausible,  ///< Not a return address: an earlier step went wrong.
    new_thread,   ///< Just after `clone`: compact in the parent, outermost in the child.
    planted,  ///< Not a return address, in code without tables: perhaps the end of a fiber's entry.
    /// Nothing is known, so the frame pointer is tried. `cfa_offset` is 0, or where the frame ends
    /// if it is about to make a tail call.
    frame_pointer,
    stack_switch,  ///< In Go's runtime. The frame pointer may lead to another stack.
  };

  Kind kind = Kind::missing;
  bool signal_frame = false;  ///< Its "caller" was interrupted, and made no call.
  bool is_scanned = false;    ///< It comes from the code, and not from tables.
  bool traps_soon = false;    ///< The code does, as in the first frame of a fiber.
  std::uint8_t cfa_register = arch::kStackPointer;
  std::int32_t cfa_offset = arch::kEntryFrameSize;
  std::int16_t return_address =
      -arch::kEntryFrameSize;  ///< From the CFA; 0 if in the link register.
  std::array<std::int16_t, arch::kCalleeSaved.size()> saved = {};  ///< Likewise; 0 if unchanged.
  std::unique_ptr<const GeneralRule> general = nullptr;
};

inline constexpr auto kFramePointerIndex = static_cast<std::size_t>(
    std::find(arch::kCalleeSaved.begin(), arch::kCalleeSaved.end(), arch::kFramePointer) -
    arch::kCalleeSaved.begin());

enum class Step : std::uint8_t { done, off_the_stack, impossible };

inline std::uint64_t displace(std::uint64_t address, std::int64_t offset) noexcept {
  return address + static_cast<std::uint64_t>(offset);
}

/// Whether an epilogue has already restored the register that was saved in `slot`. The tables still
/// name the slot then, though it is below the stack pointer and so outside the copy.
inline bool already_popped(std::uint64_t slot, const StackCopy& stack) noexcept {
  constexpr std::uint64_t kRedZone = 128;
  return slot < stack.start && stack.start - slot <= kRedZone;
}

inline Step step_compact(const Rule& rule, Registers& registers, const StackCopy& stack) noexcept {
  const auto base = registers.get(rule.cfa_register);
  if (!base) return Step::impossible;
  const std::uint64_t cfa = displace(*base, rule.cfa_offset);
  const bool in_link_register = arch::kLinkRegister && rule.return_address == 0;
  if (cfa < registers.sp() + (in_link_register ? 0 : 1)) return Step::impossible;
  const auto return_address = in_link_register ? registers.get(*arch::kLinkRegister)
                                               : stack.word(displace(cfa, rule.return_address));
  if (!return_address) return in_link_register ? Step::impossible : Step::off_the_stack;

  registers.forget_clobbered();
  for (std::size_t index = 0; index < rule.saved.size(); ++index) {
    const std::uint64_t slot = displace(cfa, rule.saved[index]);
    if (rule.saved[index] == 0 || already_popped(slot, stack)) continue;
    registers.set(arch::kCalleeSaved[index], stack.word(slot));
  }
  registers.set(arch::kStackPointer, cfa);
  registers.set(arch::kProgramCounter, arch::plain_return_address(*return_address));
  return Step::done;
}

/// The frame pointer points to the caller's, and the return address follows that.
inline Step step_by_frame_pointer(Registers& registers, const StackCopy& stack) noexcept {
  constexpr std::uint64_t kMaxFrameSize = std::uint64_t{256} << 10U;
  const std::uint64_t record = registers.get(arch::kFramePointer).value_or(0);
  if (record % 8 != 0 || record < registers.sp() || record - registers.sp() > kMaxFrameSize)
    return Step::impossible;
  const auto return_address = stack.word(record + 8);
  if (!return_address) return Step::off_the_stack;
  registers = {};
  registers.set(arch::kFramePointer, stack.word(record));
  registers.set(arch::kStackPointer, record + 16);
  registers.set(arch::kProgramCounter, arch::plain_return_address(*return_address));
  return Step::done;
}

inline Step step_general(const Rule& rule, Registers& registers, const StackCopy& stack) noexcept {
  const auto cfa = Evaluator{registers, stack, std::nullopt}.evaluate(rule.general->cfa);
  if (!cfa) return stack.word(registers.sp()) ? Step::impossible : Step::off_the_stack;

  Registers caller = registers;
  caller.forget_clobbered();
  caller.set(arch::kStackPointer, cfa);
  Evaluator evaluator{registers, stack, cfa};
  for (unsigned number = 0; number < arch::kRegisterCount; ++number) {
    const RegisterRule& source = rule.general->registers[number];
    if (source.expression.empty()) continue;
    const auto value = evaluator.evaluate(source.expression);
    if (!value || !source.in_memory) {
      caller.set(number, value);
    } else if (!already_popped(*value, stack)) {
      caller.set(number, stack.word(*value));
    }
  }
  if (!caller.get(arch::kProgramCounter)) return Step::off_the_stack;
  caller.set(arch::kProgramCounter, arch::plain_return_address(caller.pc()));

  // vfork keeps its return address in a register, so its frame has no size. A signal's handler may
  // run on another stack altogether.
  const bool stuck = caller.sp() == registers.sp() && caller.pc() == registers.pc();
  if (stuck || (caller.sp() < registers.sp() && !rule.signal_frame)) return Step::impossible;
  registers = caller;
  return Step::done;
}

/// The registers change only if the step succeeds.
inline Step step_to_caller(const Rule& rule, Registers& registers,
                           const StackCopy& stack) noexcept {
  return rule.general ? step_general(rule, registers, stack) : step_compact(rule, registers, stack);
}

}  // namespace sideband::detail
