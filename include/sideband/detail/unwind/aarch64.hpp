#pragma once

#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "sideband/detail/os/bytes.hpp"

/// What the unwinder needs to know about AArch64. Registers have their DWARF numbers.
namespace sideband::detail::aarch64 {

inline constexpr std::size_t kRegisterCount = 33;
inline constexpr unsigned kSystemCallResult = 0;
inline constexpr unsigned kFramePointer = 29;
inline constexpr unsigned kStackPointer = 31;
inline constexpr unsigned kProgramCounter = 32;
inline constexpr std::optional<unsigned> kLinkRegister = 30;
inline constexpr std::array<unsigned, 11> kCalleeSaved{19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29};

/// perf numbers them as DWARF does.
inline constexpr std::uint64_t kPerfRegisterMask = (std::uint64_t{1} << kRegisterCount) - 1;

/// The DWARF number of each register in a sample.
inline constexpr std::array<unsigned, kRegisterCount> kPerfOrder = [] {
  std::array<unsigned, kRegisterCount> order{};
  for (unsigned number = 0; number < order.size(); ++number) order[number] = number;
  return order;
}();

/// How far the caller's stack pointer is above ours at a function's first instruction.
inline constexpr std::int32_t kEntryFrameSize = 0;
inline constexpr unsigned kAddressBits = 48;  ///< Of user code.
inline constexpr std::size_t kMaxCallLength = 4;
inline constexpr Bytes kSystemCall{"\x01\x00\x00\xD4", 4};

#if defined(__aarch64__)
/// The registers of an interrupted thread, by DWARF number.
inline std::array<std::uint64_t, kRegisterCount> context_registers(
    const mcontext_t& context) noexcept {
  std::array<std::uint64_t, kRegisterCount> values{};
  for (unsigned number = 0; number < kStackPointer; ++number) values[number] = context.regs[number];
  values[kStackPointer] = context.sp;
  values[kProgramCounter] = context.pc;
  return values;
}

/// Removes a pointer authentication code. `xpaclri` does nothing on a CPU that has none.
inline std::uint64_t plain_return_address(std::uint64_t address) noexcept {
  asm("mov x30, %0\n hint #7\n mov %0, x30" : "+r"(address) : : "x30");
  return address;
}
#endif

/// Whether `code` ends in `bl`, `blr` or an authenticating form of that.
inline bool ends_in_call(Bytes code) noexcept {
  if (code.size() < 4) return false;
  const auto last = load<std::uint32_t>(code, code.size() - 4);
  return (last & 0xFC000000U) == 0x94000000U || (last & 0xFFFFFC1FU) == 0xD63F0000U ||
         (last & 0xFEFFF800U) == 0xD63F0800U;
}

/// Whether `code` starts by making system call `number`.
inline bool makes_system_call(Bytes code, std::uint32_t number) noexcept {
  return code.size() >= 8 && load<std::uint32_t>(code) == (0xD2800008U | number << 5U) &&
         code.substr(4).starts_with(kSystemCall);
}

/// Whether the eight bytes before an address call `clone` or `clone3`. glibc's tables there
/// describe only the parent.
inline bool starts_thread(Bytes before) noexcept {
  return makes_system_call(before, 220) || makes_system_call(before, 435);
}

/// If `code` is the kernel's signal trampoline, which has no tables: the offset from its stack
/// pointer to the interrupted registers. They are in DWARF's order.
inline std::optional<std::uint64_t> signal_context_offset(Bytes code) noexcept {
  constexpr std::uint64_t kSignalInfo = 128;
  constexpr std::uint64_t kBeforeRegisters = 184;
  if (!makes_system_call(code, 139)) return std::nullopt;
  return kSignalInfo + kBeforeRegisters;
}

/// Whether `code`, which ends where a function may be aligned, is only there to fill a gap.
inline bool is_padding(Bytes code) noexcept {
  return code.find_first_not_of(Bytes{"\x00\x1F\x20\x03\xD5", 5}) == Bytes::npos;
}

/// Whether `code`, a whole compiled function, neither makes a call nor uses the stack.
inline bool is_frameless(Bytes code) noexcept {
  for (std::size_t at = 0; at + 4 <= code.size(); at += 4) {
    const auto word = load<std::uint32_t>(code, at);
    const bool stores_at_sp = (word & 0x0A0003E0U) == 0x080003E0U;  // Or loads.
    const bool adds_to_sp = (word & 0x3F80001FU) == 0x1100001FU;
    if (stores_at_sp || adds_to_sp || ends_in_call(code.substr(at, 4))) return false;
  }
  return !code.empty();
}

/// The frame size at `offset` of a PLT stub; unknown in the lazy binder's head, which pushes.
inline std::optional<std::int32_t> plt_frame_size(Bytes stub, std::size_t offset) noexcept {
  const bool head = stub.find("\xF0\x7B\xBF\xA9") < 8;  // stp x16, x30, [sp, #-16]!
  if (head || offset >= stub.size()) return std::nullopt;
  return 0;
}

/// Calls `visit` with each address that `code`, which is at `address`, may call or jump to. The BPF
/// compiler builds those of helpers in a register, by `movn` and `movk`.
template <class Visit>
void for_each_branch_target(Bytes code, std::uint64_t address, Visit visit) {
  std::uint64_t built = 0;
  for (std::size_t at = 0; at + 4 <= code.size(); at += 4) {
    const auto word = load<std::uint32_t>(code, at);
    const unsigned shift = 16 * (word >> 21U & 3U);
    const std::uint64_t piece = std::uint64_t{word >> 5U & 0xFFFFU} << shift;
    if ((word & 0x7C000000U) == 0x14000000U) {
      visit(address + at + static_cast<std::uint64_t>(static_cast<std::int32_t>(word << 6U) / 16));
    } else if ((word & 0xFF800000U) == 0x92800000U) {
      built = ~piece;
    } else if ((word & 0xFF800000U) == 0xF2800000U) {
      built = (built & ~(std::uint64_t{0xFFFF} << shift)) | piece;
    } else if (ends_in_call(code.substr(at, 4))) {
      visit(built);
    }
  }
}

}  // namespace sideband::detail::aarch64
