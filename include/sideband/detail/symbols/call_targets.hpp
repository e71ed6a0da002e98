#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/symbols/kernel_symbols.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// The kernel functions that a program may call, so that it can be annotated on another machine.
///
/// The agent has no disassembler, so it takes every address that could be a target, and keeps those
/// that start a function. A false one does no harm, since nothing looks it up.
inline std::vector<CallTarget> find_call_targets(const Program& program,
                                                 const KernelSymbols& kernel) {
  std::set<std::uint64_t> addresses{kernel.helper_base()};
  for (const BpfFunction& function : program.info.functions) {
    if (raw(function.code_offset) > program.machine_code.size()) break;
    const Bytes code = Bytes{program.machine_code}.substr(raw(function.code_offset), function.size);
    arch::for_each_branch_target(code, function.address,
                                 [&](std::uint64_t target) { addresses.insert(target); });
  }
  std::vector<CallTarget> targets;
  for (const std::uint64_t address : addresses) {
    const auto symbol = kernel.find(address);
    if (symbol && symbol->start == address) targets.push_back({address, std::string{symbol->name}});
  }
  return targets;
}

}  // namespace sideband::detail
