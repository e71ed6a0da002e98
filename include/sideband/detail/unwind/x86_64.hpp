#pragma once

#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "sideband/detail/os/bytes.hpp"

/// What the unwinder needs to know about x86-64. Registers have their DWARF numbers.
namespace sideband::detail::x86_64 {

inline constexpr std::size_t kRegisterCount = 17;
inline constexpr unsigned kSystemCallResult = 0;
inline constexpr unsigned kFramePointer = 6;
inline constexpr unsigned kStackPointer = 7;
inline constexpr unsigned kProgramCounter = 16;
inline constexpr std::optional<unsigned> kLinkRegister = std::nullopt;
inline constexpr std::array<unsigned, 6> kCalleeSaved{3, 6, 12, 13, 14, 15};

/// perf's numbers 0 to 8 (ax to ip) and 16 to 23 (r8 to r15).
inline constexpr std::uint64_t kPerfRegisterMask = 0xFF01FF;
/// The DWARF number of each register in a sample.
inline constexpr std::array<unsigned, kRegisterCount> kPerfOrder{0, 3, 2,  1,  4,  5,  6,  7, 16,
                                                                 8, 9, 10, 11, 12, 13, 14, 15};

#if defined(__x86_64__)
/// The registers of an interrupted thread, by DWARF number.
inline std::array<std::uint64_t, kRegisterCount> context_registers(
    const mcontext_t& context) noexcept {
  const auto at = [&](int name) { return static_cast<std::uint64_t>(context.gregs[name]); };
  return {at(REG_RAX), at(REG_RDX), at(REG_RCX), at(REG_RBX), at(REG_RSI), at(REG_RDI),
          at(REG_RBP), at(REG_RSP), at(REG_R8),  at(REG_R9),  at(REG_R10), at(REG_R11),
          at(REG_R12), at(REG_R13), at(REG_R14), at(REG_R15), at(REG_RIP)};
}
#endif

inline std::uint64_t plain_return_address(std::uint64_t address) noexcept { return address; }

/// How far the caller's stack pointer is above ours at a function's first instruction.
inline constexpr std::int32_t kEntryFrameSize = 8;

inline constexpr unsigned kAddressBits = 47;  ///< Of user code.
inline constexpr std::size_t kMaxCallLength = 7;
inline constexpr Bytes kSystemCall = "\x0F\x05";

/// The length of `call *operand`, without prefixes, from the two bytes after its opcode.
inline std::size_t indirect_call_length(unsigned operand, unsigned scaled) noexcept {
  const unsigned mode = operand >> 6U;
  const unsigned base = operand & 7U;
  if (mode == 3) return 2;
  const bool has_scaled = base == 4;
  const bool absolute = mode == 0 && (has_scaled ? (scaled & 7U) == 5 : base == 5);
  const std::size_t displacement = mode == 2 || absolute ? 4 : mode;
  return 2 + (has_scaled ? 1 : 0) + displacement;
}

/// Whether `code` ends in a call, as it does before every true return address.
inline bool ends_in_call(Bytes code) noexcept {
  for (std::size_t length = 2; length <= code.size(); ++length) {
    const auto byte = [&](std::size_t index) -> unsigned {
      return index < length ? load<std::uint8_t>(code, code.size() - length + index) : 0U;
    };
    if (byte(0) == 0xE8 && length == 5) return true;
    const bool indirect = byte(0) == 0xFF && (byte(1) >> 3U & 7U) == 2;
    if (indirect && indirect_call_length(byte(1), byte(2)) == length) return true;
  }
  return false;
}

/// Not needed here: glibc's tables for `clone` end before its system call, and that gap identifies
/// it.
inline bool starts_thread(Bytes /*before*/) noexcept { return false; }

/// Whether `code`, which ends where a function may be aligned, is only there to fill a gap.
inline bool is_padding(Bytes code) noexcept {
  return code.find_first_not_of(Bytes{"\x00\x0F\x1F\x2E\x40\x44\x66\x80\x84\x90\xCC", 11}) ==
         Bytes::npos;
}

/// Not needed here: the vDSO has tables.
inline bool is_frameless(Bytes /*code*/) noexcept { return false; }

/// Not needed here: glibc's signal trampoline has tables.
inline std::optional<std::uint64_t> signal_context_offset(Bytes /*code*/) noexcept {
  return std::nullopt;
}

/// Calls `visit` with each address that `code`, which is at `address`, may call or jump to. Any
/// byte that could start such an instruction counts.
template <class Visit>
void for_each_branch_target(Bytes code, std::uint64_t address, Visit visit) {
  constexpr std::size_t kCallSize = 5;
  for (std::size_t at = 0; at + kCallSize <= code.size(); ++at) {
    if (code[at] != '\xE8' && code[at] != '\xE9') continue;
    visit(address + at + kCallSize + static_cast<std::uint64_t>(load<std::int32_t>(code, at + 1)));
  }
}

/// The frame size at `offset` of a PLT stub; unknown in the lazy binder's head.
inline std::optional<std::int32_t> plt_frame_size(Bytes stub, std::size_t offset) noexcept {
  const bool head = stub.find("\xFF\x35") < 8;  // push slot(%rip)
  if (head || offset >= stub.size()) return std::nullopt;
  // A direct jump leads to the binder, and comes after the push of a relocation's number.
  const Bytes next = stub.substr(offset);
  const bool pushed = next.starts_with('\xE9') || next.starts_with("\xF2\xE9");
  return kEntryFrameSize + (pushed ? 8 : 0);
}

}  // namespace sideband::detail::x86_64
