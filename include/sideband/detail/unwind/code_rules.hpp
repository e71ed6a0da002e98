#pragma once

#include <cstdint>
#include <utility>

#include "sideband/detail/unwind/rule.hpp"
#include "sideband/detail/unwind/x86_64_scanner.hpp"

namespace sideband::detail {

/// The rule for code that has no tables. Only x86-64's code is scanned.
inline Rule rule_from_code(std::uint64_t address, bool interrupted,
                           const x86_64::Scanner::Read& read) {
  const x86_64::Scan scan =
      arch::kLinkRegister ? x86_64::Scan{} : x86_64::Scanner::scan(address, !interrupted, read);
  if (!scan.frame || !std::in_range<std::int16_t>(scan.frame->saved_frame_pointer)) {
    return {.kind = Rule::Kind::frame_pointer,
            .traps_soon = scan.traps_soon && !interrupted,
            .cfa_offset = interrupted ? static_cast<std::int32_t>(scan.tail_call_offset) : 0};
  }
  Rule rule{.kind = Rule::Kind::compact,
            .is_scanned = true,
            .cfa_register = static_cast<std::uint8_t>(
                scan.frame->by_frame_pointer ? arch::kFramePointer : arch::kStackPointer),
            .cfa_offset = static_cast<std::int32_t>(scan.frame->cfa_offset)};
  rule.saved[kFramePointerIndex] = static_cast<std::int16_t>(scan.frame->saved_frame_pointer);
  return rule;
}

}  // namespace sideband::detail
