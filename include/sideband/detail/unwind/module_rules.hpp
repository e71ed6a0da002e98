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

  /// What the code says, whatever the tables do.
  Rule scan(FrameAddress frame) {
    return ScannedCodeRules{*module_, eh_frame_}.find(frame).value_or(Rule{});
  }

  /// Whether the call before a return address is known to go to a function that has tables.
  [[nodiscard]] bool calls_code_with_tables(std::uint64_t address) const {
    const std::string call = module_->image->read_loaded(address - 5, 5);
    if (arch::kLinkRegister || call.size() != 5 || call[0] != '\xE8') return false;
    const std::uint64_t target = displace(address, load<std::int32_t>(call, 1));
    // A PLT stub may have tables too, but begins with a jump.
    return eh_frame_.covers(target) && module_->image->read_loaded(target, 8).find("\xFF\x25") > 5;
  }

 private:
  const Module* module_;
  EhFrame eh_frame_;
  std::span<const OpenRuleSource> list_;
  std::vector<std::unique_ptr<RuleSource>> opened_;  ///< The first rows of `list_`.
};

}  // namespace sideband::detail
