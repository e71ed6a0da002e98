#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

// Two threads run the instruction after the `clone` system call: the parent, which has a caller,
// and the new thread, which has none. glibc's tables do not tell them apart.

/// The parent's rule, marked so that the unwinder checks which of the two threads it has.
inline std::optional<Rule> as_new_thread_rule(Rule parent) noexcept {
  if (parent.kind != Rule::Kind::compact) return std::nullopt;
  parent.kind = Rule::Kind::new_thread;
  return {std::move(parent)};
}

/// On AArch64 the tables cover that instruction but describe only the parent, so this overrides
/// them.
class CloneInTablesRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    if (!arch::kLinkRegister || !frame.interrupted ||
        !arch::starts_thread(image().read_loaded(frame.address - 8, 8)))
      return std::nullopt;
    return as_new_thread_rule(eh_frame().rule_at(frame.address));
  }
};

/// On x86-64 the tables end just before the system call, so their last rule is the parent's.
class ClonePastTablesRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    const std::uint64_t call = frame.address - arch::kSystemCall.size();
    if (!frame.interrupted ||
        image().read_loaded(call, arch::kSystemCall.size()) != arch::kSystemCall)
      return std::nullopt;
    return as_new_thread_rule(eh_frame().rule_at(call - 1));
  }
};

}  // namespace sideband::detail
