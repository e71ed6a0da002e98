// Capstone 4 knows no BPF, so its few instruction forms are spelt out here.

#include <linux/bpf.h>

#include <algorithm>
#include <array>

#include "views/annotation/listing.hpp"

namespace sideband::tool {
namespace {

constexpr std::size_t kInstructionSize = sizeof(bpf_insn);

std::string reg(unsigned number, bool wide = true) {
  return concat(wide ? "r" : "w", std::to_string(number));
}

std::string signed_text(std::int64_t value) {
  return concat(value < 0 ? "" : "+", std::to_string(value));
}

std::string second_operand(const bpf_insn& insn, bool wide) {
  return BPF_SRC(insn.code) == BPF_X ? reg(insn.src_reg, wide) : std::to_string(insn.imm);
}

std::string unknown_instruction(const bpf_insn& insn) {
  return concat("(", hex_bytes(bytes_of(insn)), ")");
}

std::string arithmetic(const bpf_insn& insn) {
  constexpr std::array<std::string_view, 13> kSigns{
      "+=", "-=", "*=", "/=", "|=", "&=", "<<=", ">>=", "", "%=", "^=", "=", "s>>="};
  const bool wide = BPF_CLASS(insn.code) == BPF_ALU64;
  const unsigned operation = BPF_OP(insn.code);
  const std::string target = reg(insn.dst_reg, wide);
  if (operation == BPF_NEG) return concat(target, " = -", target);
  if (operation == BPF_END) {
    const char* const order = BPF_SRC(insn.code) == BPF_TO_BE ? "be" : "le";
    return concat(reg(insn.dst_reg), " = ", wide ? "bswap" : order, std::to_string(insn.imm), " ",
                  reg(insn.dst_reg));
  }
  if (operation >> 4U >= kSigns.size()) return unknown_instruction(insn);
  // An offset makes division signed, and a move of 8, 16 or 32 bits sign-extending.
  const bool signed_division = insn.off == 1 && (operation == BPF_DIV || operation == BPF_MOD);
  const bool extends = operation == BPF_MOV && insn.off >= 8;
  if (insn.off != 0 && !signed_division && !extends) return unknown_instruction(insn);
  return concat(target, signed_division ? " s" : " ", kSigns[operation >> 4U], " ",
                extends ? concat("(s", std::to_string(insn.off), ")") : "",
                second_operand(insn, wide));
}

std::string memory(const bpf_insn& insn) {
  constexpr std::array<std::string_view, 4> kBits{"32", "16", "8", "64"};
  constexpr unsigned kSignExtending = 0x80;
  const unsigned mode = BPF_MODE(insn.code);
  const auto place = [&](unsigned base) {
    return concat("*(", mode == kSignExtending ? "s" : "u", kBits[BPF_SIZE(insn.code) >> 3U],
                  " *)(", reg(base), " ", signed_text(insn.off), ")");
  };
  if (BPF_CLASS(insn.code) == BPF_LDX) return concat(reg(insn.dst_reg), " = ", place(insn.src_reg));
  if (BPF_CLASS(insn.code) == BPF_ST) {
    return mode == BPF_MEM ? concat(place(insn.dst_reg), " = ", std::to_string(insn.imm))
                           : unknown_instruction(insn);
  }
  if (mode != BPF_ATOMIC) return concat(place(insn.dst_reg), " = ", reg(insn.src_reg));
  if (insn.imm == BPF_ADD) return concat("lock ", place(insn.dst_reg), " += ", reg(insn.src_reg));
  return concat("atomic 0x", hex(static_cast<std::uint32_t>(insn.imm)), " ", place(insn.dst_reg),
                ", ", reg(insn.src_reg));
}

std::string callee(const bpf_insn& insn, std::int64_t next, const ProgramInfo& info,
                   const std::vector<CallTarget>& targets) {
  if (insn.src_reg == BPF_PSEUDO_CALL) {
    // After the JIT, the distance is in the offset; newer kernels keep it in the immediate.
    const std::int64_t first = next + (insn.off != 0 ? insn.off : insn.imm);
    const auto function =
        std::find_if(info.functions.begin(), info.functions.end(),
                     [&](const BpfFunction& at) { return at.first_instruction == first; });
    return function != info.functions.end() ? function_label(info, *function)
                                            : std::to_string(first);
  }
  const auto base = std::find_if(targets.begin(), targets.end(),
                                 [](const CallTarget& at) { return at.name == kHelperBase; });
  const bool known = base != targets.end() && insn.imm != 0;
  const std::string name =
      known ? target_name(targets, base->address + static_cast<std::uint64_t>(insn.imm)) : "";
  return name.empty() ? "[kernel]" : name;
}

std::string jump(const bpf_insn& insn, std::int64_t next) {
  constexpr std::array<std::string_view, 14> kSigns{"",    "==", ">", ">=", "&",  "!=", "s>",
                                                    "s>=", "",   "",  "<",  "<=", "s<", "s<="};
  const bool wide = BPF_CLASS(insn.code) == BPF_JMP;
  const unsigned operation = BPF_OP(insn.code);
  if (operation == BPF_EXIT) return "exit";
  if (operation == BPF_JA)
    return concat("goto ", std::to_string(next + (wide ? insn.off : insn.imm)));
  if (operation >> 4U >= kSigns.size()) return unknown_instruction(insn);
  return concat("if ", reg(insn.dst_reg, wide), " ", kSigns[operation >> 4U], " ",
                second_operand(insn, wide), " goto ", std::to_string(next + insn.off));
}

std::string wide_load(const bpf_insn& insn, const bpf_insn& second) {
  const std::string start = concat(reg(insn.dst_reg), " = ");
  if (insn.src_reg == BPF_PSEUDO_MAP_FD)
    return concat(start, "map[id:", std::to_string(insn.imm), "]");
  if (insn.src_reg == BPF_PSEUDO_MAP_VALUE)
    return concat(start, "map[id:", std::to_string(insn.imm), "][0]", signed_text(second.imm));
  return concat(start, "0x",
                hex(std::uint64_t{static_cast<std::uint32_t>(second.imm)} << 32U |
                    static_cast<std::uint32_t>(insn.imm)));
}

}  // namespace

std::vector<ListedInstruction> list_instructions(const Program& program,
                                                 const BpfFunction& function,
                                                 const std::vector<CallTarget>& targets) {
  std::size_t end = program.instructions.size() / kInstructionSize;
  if (&function != &program.info.functions.back())
    end = std::min<std::size_t>(end, (&function + 1)->first_instruction);
  std::vector<ListedInstruction> listing;
  for (std::uint32_t at = function.first_instruction; at < end; at += listing.back().size) {
    const auto insn = load<bpf_insn>(program.instructions, at * kInstructionSize);
    const unsigned kind = BPF_CLASS(insn.code);
    ListedInstruction& listed =
        listing.emplace_back(ListedInstruction{at, 1, unknown_instruction(insn)});
    if (kind == BPF_ALU || kind == BPF_ALU64) {
      listed.text = arithmetic(insn);
    } else if (kind == BPF_JMP && BPF_OP(insn.code) == BPF_CALL) {
      listed.text = concat("call ", callee(insn, at + 1, program.info, targets));
    } else if (kind == BPF_JMP || kind == BPF_JMP32) {
      listed.text = jump(insn, at + 1);
    } else if (kind != BPF_LD) {
      listed.text = memory(insn);
    } else if (BPF_SIZE(insn.code) == BPF_DW && at + 1 < end) {
      listed = {at, 2,
                wide_load(insn, load<bpf_insn>(program.instructions, (at + 1) * kInstructionSize))};
    }
  }
  return listing;
}

}  // namespace sideband::tool
