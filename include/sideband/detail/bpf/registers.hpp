#pragma once

#include <elf.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "sideband/detail/os/bytes.hpp"

namespace sideband::detail {

/// A register, by its DWARF number.
enum class RegisterNumber : std::uint8_t {};

struct SavedRegister {
  std::string_view name;
  std::int16_t offset;  ///< In the kernel's `pt_regs`.
};

#if defined(__aarch64__)
inline constexpr std::uint16_t kOwnMachine = EM_AARCH64;
inline constexpr std::array<SavedRegister, 33> kSavedRegisters{
    {{"x0", 0},    {"x1", 8},    {"x2", 16},   {"x3", 24},   {"x4", 32},   {"x5", 40},
     {"x6", 48},   {"x7", 56},   {"x8", 64},   {"x9", 72},   {"x10", 80},  {"x11", 88},
     {"x12", 96},  {"x13", 104}, {"x14", 112}, {"x15", 120}, {"x16", 128}, {"x17", 136},
     {"x18", 144}, {"x19", 152}, {"x20", 160}, {"x21", 168}, {"x22", 176}, {"x23", 184},
     {"x24", 192}, {"x25", 200}, {"x26", 208}, {"x27", 216}, {"x28", 224}, {"x29", 232},
     {"x30", 240}, {"sp", 248},  {"pc", 256}}};
inline constexpr RegisterNumber kStackRegister{31};
inline constexpr std::array<std::uint8_t, 8> kArgumentRegisters{0, 1, 2, 3, 4, 5, 6, 7};
/// For `sample_regs_user`: the frame pointer, the stack pointer and the program counter.
inline constexpr std::uint64_t kPlaceRegisterMask = std::uint64_t{13} << 29U;
#else
inline constexpr std::uint16_t kOwnMachine = EM_X86_64;
inline constexpr std::array<SavedRegister, 17> kSavedRegisters{{{"rax", 80},
                                                                {"rdx", 96},
                                                                {"rcx", 88},
                                                                {"rbx", 40},
                                                                {"rsi", 104},
                                                                {"rdi", 112},
                                                                {"rbp", 32},
                                                                {"rsp", 152},
                                                                {"r8", 72},
                                                                {"r9", 64},
                                                                {"r10", 56},
                                                                {"r11", 48},
                                                                {"r12", 24},
                                                                {"r13", 16},
                                                                {"r14", 8},
                                                                {"r15", 0},
                                                                {"rip", 128}}};
inline constexpr RegisterNumber kStackRegister{7};
inline constexpr std::array<std::uint8_t, 6> kArgumentRegisters{5, 4, 1, 2, 8, 9};
/// For `sample_regs_user`: the frame pointer, the stack pointer and the program counter.
inline constexpr std::uint64_t kPlaceRegisterMask = std::uint64_t{7} << 6U;
#endif

inline constexpr RegisterNumber kCodeRegister{kSavedRegisters.size() - 1};

inline const SavedRegister& saved(RegisterNumber number) noexcept {
  return kSavedRegisters[raw(number)];
}

}  // namespace sideband::detail
