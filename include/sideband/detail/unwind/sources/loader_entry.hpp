#pragma once

#include <cstdint>
#include <optional>

#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// The dynamic loader's entry point has no tables. It is the root while libraries' constructors
/// run. With some C libraries, the program's own has none either.
class LoaderEntryRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    const std::uint64_t entry_size = module().is_main ? 32 : 80;
    const std::uint64_t entry = image().entry_point();
    if ((!base_name(module().path).starts_with("ld-") && !module().is_main) || entry == 0 ||
        frame.address - entry >= entry_size)
      return std::nullopt;
    return Rule{.kind = Rule::Kind::outermost};
  }
};

}  // namespace sideband::detail
