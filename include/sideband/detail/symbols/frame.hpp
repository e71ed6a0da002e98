#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/bpf/stubs.hpp"
#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/elf/module.hpp"

namespace sideband::detail {

/// The root frame of a stack that was cut.
inline constexpr std::string_view kTruncatedName = "[truncated]";

/// A frame that has no name yet. It refers to the module or program that owns the code, so it can
/// be named after that is unloaded, provided that `retain_owner` keeps the owner alive.
class Frame {
 public:
  enum class Kind : std::uint8_t {
    native,
    kernel,
    stub,
    bpf,
    truncated,
    no_stack,
    unsampled,
    exit
  };

  /// A null module stands for code that belongs to no file.
  static Frame native(const Module* module, std::uint64_t address) noexcept {
    return {Kind::native, module, address};
  }
  static Frame kernel(std::uint64_t address) noexcept { return {Kind::kernel, nullptr, address}; }
  static Frame bpf(const Program& program, CodeOffset offset) noexcept {
    return {Kind::bpf, &program, raw(offset)};
  }
  static Frame stub(const Stub& stub, std::uint64_t address) noexcept {
    return {Kind::stub, &stub, address};
  }
  /// The root of a stack that was cut.
  static Frame truncated() noexcept { return {Kind::truncated, nullptr, 0}; }

  /// These stand in for the stack of a wait. With `no_stack` the kernel gives no stacks at all, and
  /// with `unsampled` none was sampled for the waits at that place.
  static Frame no_stack() noexcept { return {Kind::no_stack, nullptr, 0}; }
  static Frame unsampled() noexcept { return {Kind::unsampled, nullptr, 0}; }

  /// Stands for the time that a child takes to end, in which no timer can reach it.
  static Frame exit() noexcept { return {Kind::exit, nullptr, 0}; }

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] std::uint64_t address() const noexcept { return address_; }

  [[nodiscard]] const Module* module() const noexcept {
    return kind_ == Kind::native ? static_cast<const Module*>(owner_) : nullptr;
  }
  [[nodiscard]] const Program* program() const noexcept {
    return kind_ == Kind::bpf ? static_cast<const Program*>(owner_) : nullptr;
  }
  [[nodiscard]] const Stub* stub() const noexcept {
    return kind_ == Kind::stub ? static_cast<const Stub*>(owner_) : nullptr;
  }

  /// A reference that keeps the module or program alive; null for other frames.
  [[nodiscard]] std::shared_ptr<const void> retain_owner() const {
    if (module() != nullptr) return module()->shared_from_this();
    if (program() != nullptr) return program()->shared_from_this();
    if (stub() != nullptr) return stub()->shared_from_this();
    return nullptr;
  }

  [[nodiscard]] std::uint64_t hash() const noexcept {
    return address_ ^ reinterpret_cast<std::uintptr_t>(owner_) << 20U;
  }

  bool operator==(const Frame&) const = default;

 private:
  Frame(Kind kind, const void* owner, std::uint64_t address) noexcept
      : address_{address}, owner_{owner}, kind_{kind} {}

  std::uint64_t address_;
  const void* owner_;
  Kind kind_;
};

}  // namespace sideband::detail
