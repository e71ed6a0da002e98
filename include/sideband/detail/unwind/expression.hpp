#pragma once

#include <dwarf.h>

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// One operation of a DWARF expression, as libdw decodes it.
struct Operation {
  std::uint8_t code = 0;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
};

using Expression = std::vector<Operation>;

inline std::optional<std::uint64_t> apply_binary(unsigned code, std::uint64_t left,
                                                 std::uint64_t right) noexcept {
  const auto signed_left = static_cast<std::int64_t>(left);
  const auto signed_right = static_cast<std::int64_t>(right);
  switch (code) {
    case DW_OP_plus: return left + right;
    case DW_OP_minus: return left - right;
    case DW_OP_mul: return left * right;
    case DW_OP_and: return left & right;
    case DW_OP_or: return left | right;
    case DW_OP_xor: return left ^ right;
    case DW_OP_shl: return right < 64 ? left << right : 0;
    case DW_OP_shr: return right < 64 ? left >> right : 0;
    case DW_OP_eq: return left == right;
    case DW_OP_ne: return left != right;
    case DW_OP_ge: return signed_left >= signed_right;
    case DW_OP_gt: return signed_left > signed_right;
    case DW_OP_le: return signed_left <= signed_right;
    case DW_OP_lt: return signed_left < signed_right;
    default: return std::nullopt;
  }
}

/// Evaluates the straight-line expressions that unwind tables use: those of PLT entries, signal
/// frames and functions that realign their stack. Anything else gives no value.
class Evaluator {
 public:
  Evaluator(const Registers& registers, const StackCopy& stack,
            std::optional<std::uint64_t> cfa) noexcept
      : registers_{&registers}, stack_{&stack}, cfa_{cfa} {}

  std::optional<std::uint64_t> evaluate(const Expression& expression) noexcept {
    depth_ = 0;
    for (const Operation& operation : expression) {
      const auto value = result_of(operation);
      if (!value || depth_ == values_.size()) return std::nullopt;
      values_[depth_++] = *value;
    }
    return pop();
  }

 private:
  std::optional<std::uint64_t> pop() noexcept {
    if (depth_ == 0) return std::nullopt;
    return values_[--depth_];
  }

  static std::optional<std::uint64_t> plus(std::optional<std::uint64_t> base,
                                           std::uint64_t offset) noexcept {
    if (!base) return std::nullopt;
    return *base + offset;
  }

  /// Pops the operation's operands, and returns what it pushes.
  std::optional<std::uint64_t> result_of(const Operation& operation) noexcept {
    const unsigned code = operation.code;
    if (code >= DW_OP_lit0 && code <= DW_OP_lit31) return code - DW_OP_lit0;
    if (code >= DW_OP_const1u && code <= DW_OP_consts) return operation.first;
    if (code >= DW_OP_breg0 && code <= DW_OP_breg31) {
      return plus(registers_->get(code - DW_OP_breg0), operation.first);
    }
    if (code == DW_OP_bregx) return plus(registers_->get(operation.first), operation.second);
    if (code == DW_OP_regx) return registers_->get(operation.first);
    if (code == DW_OP_call_frame_cfa) return cfa_;

    const auto top = pop();
    if (!top) return std::nullopt;
    if (code == DW_OP_plus_uconst) return *top + operation.first;
    if (code == DW_OP_deref) return stack_->word(*top);
    if (code == DW_OP_stack_value) return top;
    const auto below = pop();
    return below ? apply_binary(code, *below, *top) : std::nullopt;
  }

  const Registers* registers_;
  const StackCopy* stack_;
  std::optional<std::uint64_t> cfa_;
  std::array<std::uint64_t, 16> values_{};
  std::size_t depth_ = 0;
};

}  // namespace sideband::detail
