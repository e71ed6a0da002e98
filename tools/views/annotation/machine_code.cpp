
#include <algorithm>

#include "symbols/disassembler.hpp"
#include "views/annotation/listing.hpp"

namespace sideband::tool {
namespace {

/// A branch's target as an offset in the listing, or by name. Kernel addresses are not shown.
std::string branch_target(const ProgramInfo& info, const BpfFunction& function,
                          const std::vector<CallTarget>& targets, std::uint64_t address) {
  if (address - function.address < function.size) {
    return concat("0x", hex(raw(function.code_offset) + address - function.address));
  }
  for (const BpfFunction& other : info.functions) {
    if (address - other.address < other.size) return function_label(info, other);
  }
  const std::string name = target_name(targets, address);
  return name.empty() ? "[kernel]" : name;
}

}  // namespace

Result<std::vector<ListedInstruction>> list_machine_code(const Program& program,
                                                         const BpfFunction& function,
                                                         const std::vector<CallTarget>& targets,
                                                         std::string_view machine) {
  const std::size_t start =
      std::min<std::size_t>(raw(function.code_offset), program.machine_code.size());
  const Bytes code = Bytes{program.machine_code}.substr(start, function.size);
  const auto instructions = disassemble(code, function.address, machine);
  if (!instructions) return instructions.error();
  std::vector<ListedInstruction> listing;
  for (const Instruction& at : *instructions) {
    listing.push_back({start + at.address - function.address, at.size,
                       at.target
                           ? at.text + branch_target(program.info, function, targets, *at.target)
                           : at.text});
  }
  return listing;
}

}  // namespace sideband::tool
