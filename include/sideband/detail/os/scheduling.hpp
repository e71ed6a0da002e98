#pragma once

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <optional>

#include "sideband/detail/os/cpus.hpp"
#include "sideband/detail/os/fatal_calls.hpp"

namespace sideband::detail {

/// How a thread of the agent's differs from the one that starts it. With a real-time policy or a
/// single CPU in common, one of the two would keep the other waiting.
class Placement {
 public:
  /// For the calling thread's next thread.
  Placement() noexcept {
    const int policy = ::sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    is_real_time_ = policy == SCHED_FIFO || policy == SCHED_RR;
    cpu_set_t cpus{};
    is_pinned_ = ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1;
  }

  /// Reads which CPUs are isolated. Later, a thread may be unable to, or must not open a file.
  static void prepare() {
    if (ordinary_cpus()) return;
    cpu_set_t cpus{};
    for (std::uint32_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
    for (const Cpu cpu : isolated_cpus()) CPU_CLR(raw(cpu), &cpus);
    ordinary_cpus() = cpus;
  }

  /// The new thread calls it first.
  void apply() const noexcept {
    const sched_param ordinary{};
    const std::optional<cpu_set_t>& cpus = ordinary_cpus();
    if (cpus && (is_pinned_ || is_real_time_) && may_call(SYS_sched_setaffinity))
      ::sched_setaffinity(0, sizeof *cpus, &*cpus);
    if (is_real_time_ && may_call(SYS_sched_setscheduler))
      ::sched_setscheduler(0, SCHED_OTHER, &ordinary);
  }

  /// The calling thread lets the new one get that far, which at equal priority it never would.
  void make_way() const noexcept {
    if (is_real_time_) ::sched_yield();
  }

 private:
  /// The kernel narrows them to the process's cpuset.
  static std::optional<cpu_set_t>& ordinary_cpus() noexcept {
    static constinit std::optional<cpu_set_t> cpus;
    return cpus;
  }

  bool is_real_time_ = false;
  bool is_pinned_ = false;
};

/// Lets the calling thread run as soon as it is woken, as far as the kernel allows: the best nice
/// value, and from Linux 6.12 the shortest slice. It gets no real-time priority.
inline void raise_thread_priority() noexcept {
  struct Attributes {  // The kernel's sched_attr. glibc declares it only from 2.41.
    std::uint32_t size = sizeof(Attributes);
    std::uint32_t policy = SCHED_OTHER;
    std::uint64_t flags = 1;  // SCHED_FLAG_RESET_ON_FORK: its new threads do not inherit this.
    std::int32_t nice = -20;
    std::uint32_t priority = 0;
    std::uint64_t slice_nanos = 100'000;
    std::uint64_t deadline = 0;
    std::uint64_t period = 0;
  } attributes;
  if (::sched_getscheduler(0) != SCHED_OTHER) return;
  if (try_call(SYS_sched_setattr, 0, &attributes, 0) == 0) return;
  attributes.nice = ::getpriority(PRIO_PROCESS, 0);
  try_call(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace sideband::detail
