#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "sideband/bpf/program.hpp"
#include "sideband/symbols/kernel_symbols.hpp"

namespace sideband::detail {

/// The kernel functions that a program may call, so that it can be annotated on another machine.
///
/// The agent has no disassembler. It takes every byte that could start an x86-64 call or jump, and
/// keeps the targets that are the start of a function; a false one is never looked up.
inline std::vector<CallTarget> find_call_targets(const Program& program,
                                                 const KernelSymbols& kernel) {
  constexpr std::size_t kCallSize = 5;
  std::set<std::uint64_t> addresses{kernel.helper_base()};
  for (const BpfFunction& function : program.info.functions) {
    if (raw(function.code_offset) > program.machine_code.size()) break;
    const Bytes code = Bytes{program.machine_code}.substr(raw(function.code_offset), function.size);
    for (std::size_t at = 0; at + kCallSize <= code.size(); ++at) {
      if (code[at] != '\xE8' && code[at] != '\xE9') continue;
      addresses.insert(function.address + at + kCallSize +
                       static_cast<std::uint64_t>(load<std::int32_t>(code, at + 1)));
    }
  }
  std::vector<CallTarget> targets;
  for (const std::uint64_t address : addresses) {
    const auto symbol = kernel.find(address);
    if (symbol && symbol->start == address) targets.push_back({address, std::string{symbol->name}});
  }
  return targets;
}

}  // namespace sideband::detail
