#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// Ends the stack at a return address that no call precedes.
///
/// `makecontext` and similar functions plant the start of a function as the return address of a
/// fiber's entry, so that is a real end. Other libraries plant a label in their assembly. Any other
/// such address means that unwinding went wrong.
/// This source comes before the tables, which would give a rule for these addresses too.
class FiberBaseRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    if (frame.interrupted || follows_call(frame.address)) return std::nullopt;
    // A signal handler returns to a trampoline that never called it.
    if (eh_frame().rule_at(frame.address - 1).signal_frame) return std::nullopt;
    const Segment* const segment = image().segment_at(frame.address);
    if (segment != nullptr && segment->executable && !eh_frame().covers(frame.address) &&
        !arch::is_padding(image().read_loaded(frame.address, 16 - frame.address % 16)))
      return Rule{.kind = Rule::Kind::planted};
    return Rule{.kind = eh_frame().starts_function(frame.address) ? Rule::Kind::fiber_base
                                                                  : Rule::Kind::implausible};
  }

 private:
  [[nodiscard]] bool follows_call(std::uint64_t address) const {
    const Segment* const segment = image().segment_at(address - 1);
    if (segment == nullptr || !segment->executable) return false;
    const std::uint64_t size = std::min(arch::kMaxCallLength, address - segment->address);
    const std::string code = image().read_loaded(address - size, size);
    return code.size() < size || arch::ends_in_call(code);  // Unreadable code proves nothing.
  }
};

}  // namespace sideband::detail
