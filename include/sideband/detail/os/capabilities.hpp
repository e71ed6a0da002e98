#pragma once

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <optional>

#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// One thread's capabilities. All of this is async-signal-safe.
struct Capabilities {
  std::uint64_t effective = 0;
  std::uint64_t permitted = 0;
  std::uint64_t inheritable = 0;

  bool operator==(const Capabilities&) const = default;

  /// Reads those of `thread`, which by default is the calling one.
  static std::optional<Capabilities> of(TaskId thread = {}) noexcept {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, static_cast<int>(thread)};
    std::array<__user_cap_data_struct, 2> halves{};
    if (::syscall(SYS_capget, &header, halves.data()) != 0) return std::nullopt;
    const auto join = [&](auto field) {
      return std::uint64_t{halves[1].*field} << 32U | halves[0].*field;
    };
    return Capabilities{join(&__user_cap_data_struct::effective),
                        join(&__user_cap_data_struct::permitted),
                        join(&__user_cap_data_struct::inheritable)};
  }

  [[nodiscard]] bool has(unsigned capability) const noexcept {
    return (effective >> capability & 1U) != 0;
  }

  /// Sets the calling thread's capabilities to these.
  void apply() const noexcept {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    const auto half = [&](unsigned shift) {
      return __user_cap_data_struct{static_cast<std::uint32_t>(effective >> shift),
                                    static_cast<std::uint32_t>(permitted >> shift),
                                    static_cast<std::uint32_t>(inheritable >> shift)};
    };
    const std::array halves{half(0), half(32)};
    try_call(SYS_capset, &header, halves.data());
  }
};

}  // namespace sideband::detail
