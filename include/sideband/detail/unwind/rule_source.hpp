#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "sideband/detail/elf/module.hpp"
#include "sideband/detail/unwind/eh_frame.hpp"
#include "sideband/detail/unwind/rule.hpp"

namespace sideband::detail {

/// The place in a module for which a rule is wanted.
struct FrameAddress {
  std::uint64_t address = 0;
  /// True if the thread was interrupted there. Otherwise it is a return address, and the rule is
  /// that of the call before it: after a call that never returns, it is in the next function.
  bool interrupted = false;
};

/// One way to find the unwind rules of a module. `rule_sources.hpp` lists them in order.
///
/// The unwinder caches each answer, so a source may be slow. It is used by one thread.
class RuleSource {
 public:
  /// The module has an image. Both arguments outlive all use of the source.
  RuleSource(const Module& module, const EhFrame& eh_frame) noexcept
      : module_{&module}, eh_frame_{&eh_frame} {}
  RuleSource(const RuleSource&) = delete;
  RuleSource& operator=(const RuleSource&) = delete;
  virtual ~RuleSource() = default;

  /// If the result is empty, the next source is asked. A `missing` rule cuts the stack instead.
  virtual std::optional<Rule> find(FrameAddress frame) = 0;

 protected:
  [[nodiscard]] const Module& module() const noexcept { return *module_; }
  [[nodiscard]] const ElfImage& image() const noexcept { return *module_->image; }
  [[nodiscard]] const EhFrame& eh_frame() const noexcept { return *eh_frame_; }

 private:
  const Module* module_;
  const EhFrame* eh_frame_;
};

/// A row in the list of sources.
using OpenRuleSource = std::unique_ptr<RuleSource> (*)(const Module&, const EhFrame&);

template <class Source>
std::unique_ptr<RuleSource> open_rule_source(const Module& module, const EhFrame& eh_frame) {
  return std::unique_ptr<RuleSource>{new Source{module, eh_frame}};
}

}  // namespace sideband::detail
