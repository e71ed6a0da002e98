#pragma once

#include <optional>

#include "sideband/detail/elf/plt.hpp"
#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// PLT stubs, for which most linkers write no tables. A stub makes no call, so it is never a
/// caller.
class PltRules final : public RuleSource {
 public:
  using RuleSource::RuleSource;

  std::optional<Rule> find(FrameAddress frame) override {
    const auto stub = frame.interrupted ? plt_.stub_at(frame.address) : std::nullopt;
    if (!stub) return std::nullopt;
    const auto size = arch::plt_frame_size(image().read_loaded(stub->address, stub->size),
                                           frame.address - stub->address);
    return size ? Rule{.kind = Rule::Kind::compact, .cfa_offset = *size} : Rule{};
  }

 private:
  Plt plt_{image()};
};

}  // namespace sideband::detail
