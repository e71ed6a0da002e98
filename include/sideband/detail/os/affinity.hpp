#pragma once

#include <sched.h>

#include <optional>

#include "sideband/detail/os/cpus.hpp"
#include "sideband/detail/os/fatal_calls.hpp"

namespace sideband::detail {

/// Pins the thread that owns this object to one CPU until `release`. A CPU that the thread was not
/// allowed to use is ignored.
class CpuPin {
 public:
  [[nodiscard]] bool pinned() const noexcept { return cpu_.has_value(); }

  void pin_to(Cpu cpu) noexcept {
    if (cpu_ == cpu || raw(cpu) >= CPU_SETSIZE || !may_call(SYS_sched_setaffinity)) return;
    if (!cpu_ && ::sched_getaffinity(0, sizeof allowed_, &allowed_) != 0) return;
    cpu_set_t one{};
    CPU_SET(raw(cpu), &one);
    if (CPU_ISSET(raw(cpu), &allowed_) && ::sched_setaffinity(0, sizeof one, &one) == 0) cpu_ = cpu;
  }

  void release() noexcept {
    if (cpu_) ::sched_setaffinity(0, sizeof allowed_, &allowed_);
    cpu_.reset();
  }

 private:
  cpu_set_t allowed_{};
  std::optional<Cpu> cpu_;
};

}  // namespace sideband::detail
