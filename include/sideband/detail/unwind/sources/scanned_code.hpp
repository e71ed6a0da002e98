#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "sideband/detail/unwind/code_rules.hpp"
#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// The last resort, for assembly and for code that was compiled without tables.
class ScannedCodeRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    // A frame pointer would skip the caller that is only in the link register.
    if (arch::kLinkRegister && frame.interrupted) return std::nullopt;
    Rule rule = rule_from_code(frame.address, frame.interrupted,
                               [&](std::uint64_t address, std::size_t size) {
                                 return image().read_loaded(address, size);
                               });
    if (!rule.is_scanned && !frame.interrupted && passes_result_to_exit(frame.address))
      rule.kind = Rule::Kind::outermost;
    return rule;
  }

 private:
  /// musl calls `main` from such code, which is entered by a jump and has no tables.
  [[nodiscard]] bool passes_result_to_exit(std::uint64_t address) const {
    // call *%reg; mov %eax, %edi; call exit
    const std::string code = image().read_loaded(address - 2, 5);
    return !arch::kLinkRegister && code.size() == 5 && code[0] == '\xFF' &&
           (load<std::uint8_t>(code, 1) & 0xF8U) == 0xD0 && code.ends_with("\x89\xC7\xE8");
  }
};

}  // namespace sideband::detail
