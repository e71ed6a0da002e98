#pragma once

#include <optional>
#include <utility>

#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// The compiler's unwind tables, which cover nearly all code.
class EhFrameRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    Rule rule = eh_frame().rule_at(frame.interrupted ? frame.address : frame.address - 1);
    if (rule.kind == Rule::Kind::missing) return std::nullopt;
    return {std::move(rule)};
  }
};

}  // namespace sideband::detail
