#pragma once

#include <optional>

#include "sideband/detail/elf/symbol_table.hpp"
#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// AArch64's vDSO has no tables. Its clock functions build no frame, so one fixed rule fits them.
class VdsoRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    if (!frame.interrupted || module().path != "[vdso]") return std::nullopt;
    const SymbolTable symbols{image(), SHT_DYNSYM};
    const auto found = symbols.find(frame.address);
    if (!found ||
        !arch::is_frameless(image().read_loaded(symbols.start(*found), symbols.size(*found))))
      return std::nullopt;
    return Rule{.kind = Rule::Kind::compact};
  }
};

}  // namespace sideband::detail
