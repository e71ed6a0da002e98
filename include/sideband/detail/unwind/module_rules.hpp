#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "sideband/detail/unwind/rule_sources.hpp"

namespace sideband::detail {

/// Finds the unwind rules of one module by asking the rule sources in order. A source is opened
/// when it is first asked. For one thread. The module has an image, and outlives all use of this
/// object.
class ModuleRules {
 public:
  explicit ModuleRules(const Module& module, std::span<const OpenRuleSource> sources = kRuleSources)
      : module_{&module}, eh_frame_{*module.image}, list_{sources} {}

  ModuleRules(const ModuleRules&) = delete;
  ModuleRules& operator=(const ModuleRules&) = delete;

  /// The rule is `missing` if no source has one.
  Rule find(FrameAddress frame) {
    for (std::size_t index = 0; index < list_.size(); ++index) {
      if (index == opened_.size()) opened_.push_back(list_[index](*module_, eh_frame_));
      if (auto rule = opened_[index]->find(frame)) return std::move(*rule);
    }
    return {};
  }

 private:
  const Module* module_;
  EhFrame eh_frame_;
  std::span<const OpenRuleSource> list_;
  std::vector<std::unique_ptr<RuleSource>> opened_;  ///< The first rows of `list_`.
};

}  // namespace sideband::detail
