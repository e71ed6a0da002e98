#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/elf/module.hpp"
#include "sideband/detail/elf/plt.hpp"
#include "sideband/detail/elf/symbol_table.hpp"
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

inline std::optional<Rule> compact_form(const GeneralRule& full) noexcept {
  if (full.cfa.size() != 1) return std::nullopt;
  const Operation& cfa = full.cfa.front();
  const auto offset = static_cast<std::int64_t>(cfa.second);
  const RegisterRule& returns = full.registers[arch::kProgramCounter];
  const bool linked = returns.expression.size() == 1 && returns.expression[0].code == DW_OP_regx &&
                      returns.expression[0].first == arch::kLinkRegister;
  const auto return_address = linked ? std::int16_t{0} : simple_slot(returns);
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

/// Derives rules from a module's `.eh_frame`, which libdw reads, and fills the gaps that toolchains
/// leave in it. For one thread. The module has an image, and outlives all use of the table.
class CfiTable {
 public:
  explicit CfiTable(const Module& module)
      : image_{&*module.image},
        is_vdso_{module.path == "[vdso]"},
        is_loader_{base_name(module.path).starts_with("ld-")},
        plt_{*image_},
        elf_{image_->open()},
        cfi_{::dwarf_getcfi_elf(elf_.get())} {}

  /// For a frame that was interrupted at `address`.
  [[nodiscard]] Rule interrupted_at(std::uint64_t address) const {
    if (auto rule = signal_trampoline(address)) return std::move(*rule);
    if (auto rule = signal_trampoline(address - arch::kSystemCall.size())) return std::move(*rule);
    Rule rule = from_tables(address);
    if (arch::kLinkRegister && rule.kind == Rule::Kind::compact &&
        arch::starts_thread(image_->read_loaded(address - 8, 8))) {
      rule.kind = Rule::Kind::new_thread;
    }
    if (rule.kind != Rule::Kind::missing) return rule;
    if (is_vdso_ && in_frameless_function(address)) return {.kind = Rule::Kind::compact};
    if (const auto stub = plt_.stub_at(address)) {  // Most linkers describe no PLT.
      const auto size = arch::plt_frame_size(image_->read_loaded(stub->address, stub->size),
                                             address - stub->address);
      return size ? Rule{.kind = Rule::Kind::compact, .cfa_offset = *size} : Rule{};
    }
    // glibc ends the tables of `clone` just before its system call, where two threads part.
    const std::uint64_t call = address - arch::kSystemCall.size();
    if (image_->read_loaded(call, arch::kSystemCall.size()) == arch::kSystemCall) {
      rule = from_tables(call - 1);
      if (rule.kind == Rule::Kind::compact) {
        rule.kind = Rule::Kind::new_thread;
        return rule;
      }
    }
    return without_tables(address);
  }

  /// For a frame that a callee will return to at `address`. The call is what has the rule: after
  /// one that never returns, `address` is already in the next function.
  [[nodiscard]] Rule returning_to(std::uint64_t address) const {
    if (auto rule = signal_trampoline(address)) return std::move(*rule);
    Rule rule = from_tables(address - 1);
    if (rule.signal_frame) return rule;
    if (!follows_call(address)) {
      return {.kind = starts_function(address) ? Rule::Kind::fiber_base : Rule::Kind::implausible};
    }
    return rule.kind == Rule::Kind::missing ? without_tables(address) : std::move(rule);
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
    if (number == arch::kStackPointer && is_cfa) return {};  // That goes without saying.
    return {copy(steps, count), last != DW_OP_stack_value && last != DW_OP_regx};
  }

  /// libdw tells that from "undefined" only by the pointer.
  static bool is_unchanged(Dwarf_Frame* frame, unsigned number) noexcept {
    std::array<Dwarf_Op, 3> storage{};
    Dwarf_Op* steps = nullptr;
    std::size_t count = 0;
    return ::dwarf_frame_register(frame, static_cast<int>(number), storage.data(), &steps,
                                  &count) == 0 &&
           steps == nullptr;
  }

  [[nodiscard]] std::optional<Rule> signal_trampoline(std::uint64_t start) const {
    const auto offset =
        is_vdso_ ? arch::signal_context_offset(image_->read_loaded(start, 8)) : std::nullopt;
    if (!offset) return std::nullopt;
    auto full = std::make_unique<GeneralRule>();
    full->cfa = {{DW_OP_bregx, arch::kStackPointer}};
    for (unsigned number = 0; number < arch::kRegisterCount; ++number) {
      full->registers[number] = {{{DW_OP_bregx, arch::kStackPointer, *offset + 8 * number}}, true};
    }
    return Rule{.kind = Rule::Kind::general, .signal_frame = true, .general = std::move(full)};
  }

  [[nodiscard]] FrameState state_at(std::uint64_t address) const noexcept {
    Dwarf_Frame* frame = nullptr;
    if (::dwarf_cfi_addrframe(cfi_.get(), address, &frame) != 0) return nullptr;
    return FrameState{frame};
  }

  [[nodiscard]] Rule from_tables(std::uint64_t address) const {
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

  /// AArch64's vDSO has no tables, but its clock functions need none.
  [[nodiscard]] bool in_frameless_function(std::uint64_t address) const {
    const SymbolTable symbols{*image_, SHT_DYNSYM};
    const auto found = symbols.find(address);
    return found &&
           arch::is_frameless(image_->read_loaded(symbols.start(*found), symbols.size(*found)));
  }

  /// The dynamic loader's entry, which runs libraries' constructors, has no tables.
  [[nodiscard]] Rule without_tables(std::uint64_t address) const noexcept {
    constexpr std::uint64_t kEntrySize = 80;
    const std::uint64_t entry = image_->entry_point();
    const bool loader = is_loader_ && entry != 0 && address - entry < kEntrySize;
    return {.kind = loader ? Rule::Kind::outermost : Rule::Kind::missing};
  }

  [[nodiscard]] bool follows_call(std::uint64_t address) const {
    const Segment* const segment = image_->segment_at(address - 1);
    if (segment == nullptr || !segment->executable) return false;
    const std::uint64_t size = std::min(arch::kMaxCallLength, address - segment->address);
    const std::string code = image_->read_loaded(address - size, size);
    return code.size() < size || arch::ends_in_call(code);  // Unreadable code proves nothing.
  }

  /// `makecontext` and its like plant a function's start as the return address of a fiber's entry.
  [[nodiscard]] bool starts_function(std::uint64_t address) const {
    const FrameState frame = state_at(address);
    Dwarf_Addr start = 0;
    if (!frame || ::dwarf_frame_info(frame.get(), &start, nullptr, nullptr) < 0) return false;
    const Rule rule = from_tables(address);
    const bool fresh = rule.kind == Rule::Kind::compact && rule.cfa_offset == arch::kEntryFrameSize;
    return start == address && (fresh || rule.kind == Rule::Kind::outermost);
  }

  const ElfImage* image_;
  bool is_vdso_;
  bool is_loader_;
  Plt plt_;
  ElfHandle elf_;
  std::unique_ptr<Dwarf_CFI, EndCfi> cfi_;
};

}  // namespace sideband::detail
