#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sideband/detail/bpf/program.hpp"
#include "util/console.hpp"

namespace sideband::tool {

struct ListedInstruction {
  std::uint64_t position = 0;  ///< An address, a code offset, or the number of a BPF instruction.
  std::uint32_t size = 0;      ///< In the same unit.
  std::string text;
};

/// One function's machine code, with calls by name. `machine` is as `uname -m` gives it.
Result<std::vector<ListedInstruction>> list_machine_code(const Program& program,
                                                         const BpfFunction& function,
                                                         const std::vector<CallTarget>& targets,
                                                         std::string_view machine);

/// One function's BPF instructions, in the verifier's notation.
std::vector<ListedInstruction> list_instructions(const Program& program,
                                                 const BpfFunction& function,
                                                 const std::vector<CallTarget>& targets);

/// Empty if no target is at `address`.
inline std::string target_name(const std::vector<CallTarget>& targets, std::uint64_t address) {
  for (const CallTarget& target : targets) {
    if (target.address == address) return target.name;
  }
  return {};
}

}  // namespace sideband::tool
