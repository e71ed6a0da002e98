#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/unwind/aarch64.hpp"
#include "sideband/detail/unwind/x86_64.hpp"

namespace sideband::detail {

#if defined(__x86_64__)
namespace arch = x86_64;
#elif defined(__aarch64__)
namespace arch = aarch64;
#else
#error "Sideband supports only x86-64 and AArch64"
#endif

/// The registers of one frame, by DWARF number. Those that a call clobbers become unknown.
class Registers {
 public:
  /// From all the values of a perf sample taken with `arch::kPerfRegisterMask`.
  static Registers from_sample(Bytes values) noexcept {
    Registers registers;
    for (std::size_t index = 0; index < arch::kPerfOrder.size(); ++index) {
      registers.set(arch::kPerfOrder[index], load<std::uint64_t>(values, index * 8));
    }
    return registers;
  }

  static Registers from_context(const mcontext_t& context) noexcept {
    Registers registers;
    registers.values_ = arch::context_registers(context);
    registers.known_ = (std::uint64_t{1} << arch::kRegisterCount) - 1;
    return registers;
  }

  [[nodiscard]] std::optional<std::uint64_t> get(std::uint64_t number) const noexcept {
    if (number >= values_.size() || (known_ >> number & 1U) == 0) return std::nullopt;
    return values_[number];
  }

  void set(unsigned number, std::optional<std::uint64_t> value) noexcept {
    values_[number] = value.value_or(0);
    known_ = value ? known_ | std::uint64_t{1} << number : known_ & ~(std::uint64_t{1} << number);
  }

  void forget_clobbered() noexcept {
    std::uint64_t preserved = 0;
    for (const unsigned number : arch::kCalleeSaved) preserved |= std::uint64_t{1} << number;
    known_ &= preserved;
  }

  [[nodiscard]] std::uint64_t pc() const noexcept { return values_[arch::kProgramCounter]; }
  [[nodiscard]] std::uint64_t sp() const noexcept { return values_[arch::kStackPointer]; }

 private:
  std::array<std::uint64_t, arch::kRegisterCount> values_{};
  std::uint64_t known_ = 0;
};

/// The kernel's copy of a stack: the only memory that unwinding reads, so it cannot fault.
struct StackCopy {
  std::uint64_t start = 0;
  Bytes bytes;

  [[nodiscard]] std::optional<std::uint64_t> word(std::uint64_t address) const noexcept {
    const std::uint64_t offset = address - start;
    if (bytes.size() < 8 || offset > bytes.size() - 8) return std::nullopt;
    return load<std::uint64_t>(bytes, offset);
  }
};

}  // namespace sideband::detail
