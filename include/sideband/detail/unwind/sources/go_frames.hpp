#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/elf/go_table.hpp"
#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// Go's functions, by the frame sizes that its runtime keeps. That also plants return addresses
/// which follow no call, so this source comes before the check for those.
class GoRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    const std::uint64_t address = frame.interrupted ? frame.address : frame.address - 1;
    const auto function = table_ ? table_->function_at(address) : std::nullopt;
    if (!table_ || !function) return std::nullopt;
    if (function->is_outermost) return Rule{.kind = Rule::Kind::outermost};
    const auto size = table_->frame_size(*function, address);
    if (!size) return Rule{};
    const std::string name = table_->name(*function);
    if (function->switches_stacks) {
      // These leave the goroutine for good, or have no frame that would lead back to it.
      const bool is_root = *size == 0 || name == "runtime.mcall" || name == "runtime.morestack" ||
                           name == "runtime.clone";
      if (!is_root) return Rule{.kind = Rule::Kind::stack_switch};
      if (!frame.interrupted || address != function->start)
        return Rule{.kind = Rule::Kind::outermost};
    }
    Rule rule{.kind = Rule::Kind::compact,
              .signal_frame = name == "runtime.asyncPreempt" || name == "runtime.sigpanic",
              .cfa_offset = *size + arch::kEntryFrameSize};
    if (*size == 0) return rule;
    if (!arch::kLinkRegister) {
      rule.saved[kFramePointerIndex] = -16;
    } else if (std::in_range<std::int16_t>(
                   *size + 8)) {  // The return address is at the bottom of the frame.
      rule.return_address = static_cast<std::int16_t>(-*size);
      rule.saved[kFramePointerIndex] = static_cast<std::int16_t>(-*size - 8);
    } else {
      return Rule{};
    }
    return rule;
  }

 private:
  std::optional<GoTable> table_ = GoTable::open(image());
};

}  // namespace sideband::detail
