#include "symbols/disassembler.hpp"

#include <capstone/capstone.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace sideband::tool {

namespace {

Instruction::Flow flow_of(const cs_insn& decoded) {
  using enum Instruction::Flow;
  const std::string_view mnemonic = decoded.mnemonic;
  const auto is_in = [&](cs_group_type group) {
    const cs_detail* const detail = decoded.detail;
    return decoded.id != 0 &&
           std::count(detail->groups, detail->groups + detail->groups_count, group) != 0;
  };
  if (mnemonic == "bl" || mnemonic == "blr" || is_in(CS_GRP_CALL)) return call;
  if (is_in(CS_GRP_RET)) return leave;
  return is_in(CS_GRP_JUMP) ? jump : next;
}

/// A branch's last operand is its target, unless it goes through a register or memory.
Instruction describe(const cs_insn& decoded) {
  const std::string_view operands = decoded.op_str;
  Instruction instruction{decoded.address,
                          decoded.size,
                          flow_of(decoded),
                          concat(decoded.mnemonic, operands.empty() ? "" : " ", operands),
                          {}};
  const std::size_t last = instruction.text.rfind(' ') + 1;
  std::string_view target = std::string_view{instruction.text}.substr(last);
  if (target.starts_with('#')) target.remove_prefix(1);
  const bool branches =
      instruction.flow == Instruction::Flow::call || instruction.flow == Instruction::Flow::jump;
  if (branches && target.starts_with("0x"))
    instruction.target = parse_unsigned(target.substr(2), 16);
  if (instruction.target) instruction.text.erase(last);
  return instruction;
}

}  // namespace

Result<std::vector<Instruction>> disassemble(Bytes code, std::uint64_t address,
                                             std::string_view machine) {
  csh handle = 0;
  const bool arm = machine == "aarch64";
  if ((!arm && machine != "x86_64") ||
      ::cs_open(arm ? CS_ARCH_ARM64 : CS_ARCH_X86, arm ? CS_MODE_ARM : CS_MODE_64, &handle) !=
          CS_ERR_OK) {
    return Error{concat("cannot disassemble code for ", machine)};
  }
  ::cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
  ::cs_option(handle, CS_OPT_SKIPDATA, CS_OPT_ON);
  cs_insn* const decoded = ::cs_malloc(handle);
  const auto* next = reinterpret_cast<const std::uint8_t*>(code.data());
  std::vector<Instruction> instructions;
  for (std::size_t left = code.size(); ::cs_disasm_iter(handle, &next, &left, &address, decoded);)
    instructions.push_back(describe(*decoded));
  ::cs_free(decoded, 1);
  ::cs_close(&handle);
  return instructions;
}

}  // namespace sideband::tool
