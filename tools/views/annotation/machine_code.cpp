#include <capstone/capstone.h>

#include <algorithm>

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

/// A branch's last operand is its target, unless it goes through a register or memory.
std::string instruction_text(const cs_insn& instruction, const ProgramInfo& info,
                             const BpfFunction& function, const std::vector<CallTarget>& targets) {
  const std::string_view mnemonic = instruction.mnemonic;
  std::string operands = instruction.op_str;
  const cs_detail* const detail = instruction.detail;
  const bool branches =
      mnemonic == "bl" ||
      (instruction.id != 0 &&
       std::any_of(detail->groups, detail->groups + detail->groups_count,
                   [](auto group) { return group == CS_GRP_JUMP || group == CS_GRP_CALL; }));
  const std::size_t last = operands.rfind(' ') + 1;
  std::string_view target = std::string_view{operands}.substr(last);
  if (target.starts_with('#')) target.remove_prefix(1);
  if (const auto address = branches && target.starts_with("0x")
                               ? parse_unsigned(target.substr(2), 16)
                               : std::nullopt) {
    operands.erase(last).append(branch_target(info, function, targets, *address));
  }
  return concat(mnemonic, operands.empty() ? "" : " ", operands);
}

}  // namespace

Result<std::vector<ListedInstruction>> list_machine_code(const Program& program,
                                                         const BpfFunction& function,
                                                         const std::vector<CallTarget>& targets,
                                                         std::string_view machine) {
  const std::size_t start =
      std::min<std::size_t>(raw(function.code_offset), program.machine_code.size());
  const Bytes code = Bytes{program.machine_code}.substr(start, function.size);
  csh handle = 0;
  const bool arm = machine == "aarch64";
  if ((!arm && machine != "x86_64") ||
      ::cs_open(arm ? CS_ARCH_ARM64 : CS_ARCH_X86, arm ? CS_MODE_ARM : CS_MODE_64, &handle) !=
          CS_ERR_OK) {
    return Error{concat("cannot disassemble code for ", machine)};
  }
  ::cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
  ::cs_option(handle, CS_OPT_SKIPDATA, CS_OPT_ON);
  cs_insn* const instruction = ::cs_malloc(handle);
  const auto* next = reinterpret_cast<const std::uint8_t*>(code.data());
  std::size_t left = code.size();
  std::vector<ListedInstruction> listing;
  for (std::uint64_t address = function.address;
       ::cs_disasm_iter(handle, &next, &left, &address, instruction);) {
    listing.push_back({static_cast<std::uint32_t>(start + instruction->address - function.address),
                       instruction->size,
                       instruction_text(*instruction, program.info, function, targets)});
  }
  ::cs_free(instruction, 1);
  ::cs_close(&handle);
  return listing;
}

}  // namespace sideband::tool
