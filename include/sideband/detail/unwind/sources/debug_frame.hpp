#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "sideband/detail/elf/debug_file.hpp"
#include "sideband/detail/elf/dwarf.hpp"
#include "sideband/detail/unwind/rule_source.hpp"

namespace sideband::detail {

/// The tables in `.debug_frame`, of the module or of its debug file. Code that is compiled without
/// exceptions may have only these.
class DebugFrameRules final : public RuleSource {
 public:
  DebugFrameRules(const Module& of_module, const EhFrame& tables) : RuleSource{of_module, tables} {
    constexpr std::uint64_t kMaxBytes = std::uint64_t{64} << 20U;
    const auto has_frames = [](const ElfImage& file) {
      return file.section(".debug_frame") || file.section(".zdebug_frame");
    };
    if (!has_frames(image())) {
      debug_file_ = find_debug_file(image(), module().path, module().debug_dirs);
      if (debug_file_ && !has_frames(*debug_file_)) debug_file_.reset();
      if (!debug_file_) return;
    }
    if (auto info = DebugInfo::open_frames(debug_file_ ? *debug_file_ : image(), kMaxBytes))
      frames_.emplace(::dwarf_getcfi(info_.emplace(std::move(*info)).get()));
  }

  std::optional<Rule> find(FrameAddress frame) override {
    Rule rule =
        frames_ ? frames_->rule_at(frame.interrupted ? frame.address : frame.address - 1) : Rule{};
    if (rule.kind == Rule::Kind::missing) return std::nullopt;
    return {std::move(rule)};
  }

 private:
  std::optional<ElfImage> debug_file_;
  std::optional<DebugInfo> info_;
  std::optional<EhFrame> frames_;
};

}  // namespace sideband::detail
