#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// The code that a signal handler returns to. On AArch64 it is in the vDSO, and has no tables.
class SignalTrampolineRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    if (module().path != "[vdso]") return std::nullopt;
    auto offset = context_offset(frame.address);
    // A thread can also be interrupted at the trampoline's second instruction.
    if (!offset && frame.interrupted)
      offset = context_offset(frame.address - arch::kSystemCall.size());
    if (!offset) return std::nullopt;

    auto full = std::make_unique<GeneralRule>();
    full->cfa = {{DW_OP_bregx, arch::kStackPointer}};
    for (unsigned number = 0; number < arch::kRegisterCount; ++number) {
      full->registers[number] = {{{DW_OP_bregx, arch::kStackPointer, *offset + 8 * number}}, true};
    }
    return Rule{.kind = Rule::Kind::general, .signal_frame = true, .general = std::move(full)};
  }

 private:
  [[nodiscard]] std::optional<std::uint64_t> context_offset(std::uint64_t start) const {
    return arch::signal_context_offset(image().read_loaded(start, 8));
  }
};

}  // namespace sideband::detail
