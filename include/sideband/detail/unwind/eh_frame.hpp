#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/unwind/rule.hpp"

namespace sideband::detail {

/// The offset from the CFA at which a register is saved, if the rule is no more than that.
inline std::optional<std::int16_t> simple_slot(const RegisterRule& rule) noexcept {
  const Expression& steps = rule.expression;
  if (!rule.in_memory || steps.size() != 2 || steps[0].code != DW_OP_call_frame_cfa ||
      steps[1].code != DW_OP_plus_uconst) {
    return std::nullopt;
  }
  const auto offset = static_cast<std::int64_t>(steps[1].first);
  if (offset == 0 || !std::in_range<std::int16_t>(offset)) return std::nullopt;
  return static_cast<std::int16_t>(offset);
}

/// Empty if the rule needs more than offsets from the CFA.
inline std::optional<Rule> compact_form(const GeneralRule& full) noexcept {
  if (full.cfa.size() != 1) return std::nullopt;
  const Operation& cfa = full.cfa.front();
  const auto offset = static_cast<std::int64_t>(cfa.second);
  const RegisterRule& returns = full.registers[arch::kProgramCounter];
  const bool in_link_register = returns.expression.size() == 1 &&
                                returns.expression[0].code == DW_OP_regx &&
                                returns.expression[0].first == arch::kLinkRegister;
  const auto return_address = in_link_register ? std::int16_t{0} : simple_slot(returns);
  if (cfa.code != DW_OP_bregx || cfa.first >= arch::kRegisterCount ||
      !std::in_range<std::int32_t>(offset) || !return_address ||
      !full.registers[arch::kStackPointer].expression.empty()) {
    return std::nullopt;
  }
  Rule rule{.kind = Rule::Kind::compact,
            .cfa_register = static_cast<std::uint8_t>(cfa.first),
            .cfa_offset = static_cast<std::int32_t>(offset),
            .return_address = *return_address};
  for (std::size_t index = 0; index < rule.saved.size(); ++index) {
    const RegisterRule& source = full.registers[arch::kCalleeSaved[index]];
    if (source.expression.empty()) continue;
    const auto slot = simple_slot(source);
    if (!slot) return std::nullopt;
    rule.saved[index] = *slot;
  }
  return rule;
}

/// Turns an image's `.eh_frame`, which libdw reads, into rules. For one thread. The image outlives
/// all use of this object.
class EhFrame {
 public:
  explicit EhFrame(const ElfImage& image)
      : elf_{image.open()}, owned_{::dwarf_getcfi_elf(elf_.get())}, cfi_{owned_.get()} {}

  /// For the same kind of table in `.debug_frame`, which outlives this object.
  explicit EhFrame(Dwarf_CFI* tables) noexcept : cfi_{tables} {}

  [[nodiscard]] bool covers(std::uint64_t address) const noexcept {
    return state_at(address) != nullptr;
  }

  /// The rule is `missing` if the tables do not cover `address`.
  [[nodiscard]] Rule rule_at(std::uint64_t address) const {
    const FrameState frame = state_at(address);
    bool signal_frame = false;
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    if (!frame || ::dwarf_frame_cfa(frame.get(), &steps, &count) != 0) return {};
    const auto column =
        static_cast<unsigned>(::dwarf_frame_info(frame.get(), nullptr, nullptr, &signal_frame));
    if (column >= arch::kRegisterCount) return {};

    GeneralRule full;
    full.cfa = copy(steps, count);
    for (unsigned number = 0; number < arch::kRegisterCount; ++number) {
      full.registers[number] = register_rule(frame.get(), number);
    }
    RegisterRule& returns = full.registers[arch::kProgramCounter];
    if (column != arch::kProgramCounter) {
      returns = std::exchange(full.registers[column], {});
      if (is_unchanged(frame.get(), column)) returns = {{{DW_OP_regx, column}}};
    }
    if (returns.expression.empty()) return {.kind = Rule::Kind::outermost};
    if (auto compact = compact_form(full); compact && !signal_frame) return std::move(*compact);
    return {.kind = Rule::Kind::general,
            .signal_frame = signal_frame,
            .general = std::make_unique<GeneralRule>(std::move(full))};
  }

  /// Whether `address` is the first instruction of a function.
  [[nodiscard]] bool starts_function(std::uint64_t address) const {
    const FrameState frame = state_at(address);
    Dwarf_Addr start = 0;
    if (!frame || ::dwarf_frame_info(frame.get(), &start, nullptr, nullptr) < 0) return false;
    const Rule rule = rule_at(address);
    const bool no_frame_yet =
        rule.kind == Rule::Kind::compact && rule.cfa_offset == arch::kEntryFrameSize;
    return start == address && (no_frame_yet || rule.kind == Rule::Kind::outermost);
  }

 private:
  struct EndCfi {
    void operator()(Dwarf_CFI* cfi) const noexcept { ::dwarf_cfi_end(cfi); }
  };
  struct FreeFrame {
    void operator()(Dwarf_Frame* frame) const noexcept { std::free(frame); }
  };
  using FrameState = std::unique_ptr<Dwarf_Frame, FreeFrame>;

  static Expression copy(const Dwarf_Op* operations, std::size_t count) {
    Expression expression;
    for (std::size_t index = 0; index < count; ++index) {
      const Dwarf_Op& operation = operations[index];
      expression.push_back({operation.atom, operation.number, operation.number2});
    }
    return expression;
  }

  static RegisterRule register_rule(Dwarf_Frame* frame, unsigned number) {
    std::array<Dwarf_Op, 3> storage{};
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    if (::dwarf_frame_register(frame, static_cast<int>(number), storage.data(), &steps, &count) !=
            0 ||
        count == 0) {
      return {};
    }
    const unsigned last = steps[count - 1].atom;
    const bool is_cfa =
        count == 2 && steps[0].atom == DW_OP_call_frame_cfa && last == DW_OP_stack_value;
    if (number == arch::kStackPointer && is_cfa) return {};  // Every step does this anyway.
    return {copy(steps, count), last != DW_OP_stack_value && last != DW_OP_regx};
  }

  /// Whether the caller's value is still in the register. libdw gives no operations both for that
  /// and for an undefined register, but only here a null pointer.
  static bool is_unchanged(Dwarf_Frame* frame, unsigned number) noexcept {
    std::array<Dwarf_Op, 3> storage{};
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    return ::dwarf_frame_register(frame, static_cast<int>(number), storage.data(), &steps,
                                  &count) == 0 &&
           steps == nullptr;
  }

  [[nodiscard]] FrameState state_at(std::uint64_t address) const noexcept {
    Dwarf_Frame* frame = nullptr;
    if (::dwarf_cfi_addrframe(cfi_, address, &frame) != 0) return nullptr;
    return FrameState{frame};
  }

  ElfHandle elf_;
  std::unique_ptr<Dwarf_CFI, EndCfi> owned_;
  Dwarf_CFI* cfi_;
};

}  // namespace sideband::detail
