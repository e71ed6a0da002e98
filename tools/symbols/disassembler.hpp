#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/text.hpp"
#include "util/console.hpp"

namespace sideband::tool {

struct Instruction {
  enum class Flow : std::uint8_t { next, call, jump, leave };

  std::uint64_t address = 0;
  std::uint32_t size = 0;
  Flow flow = Flow::next;
  std::string text;                     ///< Without the target.
  std::optional<std::uint64_t> target;  ///< Of a call or jump, unless that is indirect.
};

/// `machine` is as `uname -m` gives it.
Result<std::vector<Instruction>> disassemble(Bytes code, std::uint64_t address,
                                             std::string_view machine);

}  // namespace sideband::tool
