#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "sideband/detail/symbols/frame.hpp"
#include "sideband/detail/unwind/thread_state.hpp"

namespace sideband::detail {

/// A stack that stays valid after its libraries are unloaded.
struct KeptStack {
  std::vector<Frame> frames;
  std::optional<Cut> cut = {};
  std::vector<std::shared_ptr<const void>> owners = {};

  static std::shared_ptr<const KeptStack> of(std::span<const Frame> frames,
                                             std::optional<Cut> cut) {
    auto stack = std::make_shared<KeptStack>(KeptStack{{frames.begin(), frames.end()}, cut});
    for (const Frame& frame : frames) {
      auto owner = frame.retain_owner();
      if (owner && (stack->owners.empty() || stack->owners.back() != owner))
        stack->owners.push_back(std::move(owner));
    }
    return stack;
  }
};

}  // namespace sideband::detail
