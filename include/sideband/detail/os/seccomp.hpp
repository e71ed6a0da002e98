#pragma once

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// The calling thread's seccomp filters. A filter that the application has added since the agent's
/// start may kill the process for a call that was allowed before.
struct SeccompState {
  int mode = ::prctl(PR_GET_SECCOMP);
  std::string filters = mode > 0 ? read_field("/proc/thread-self/status", "Seccomp_filters") : "";

  /// Makes as few system calls as it can, since any of them may be the forbidden one.
  [[nodiscard]] bool is_unchanged() const {
    return ::prctl(PR_GET_SECCOMP) == mode && (mode <= 0 || SeccompState{}.filters == filters);
  }
};

/// What a seccomp filter may do to a call, from best to worst.
enum class FilterVerdict : std::uint8_t { allows, refuses, kills };

/// Whether a conditional jump is taken; empty if that depends on something unknown.
inline std::optional<bool> takes_jump(const sock_filter& step,
                                      std::optional<std::uint32_t> value) noexcept {
  if (!value || BPF_SRC(step.code) != BPF_K) return std::nullopt;
  switch (BPF_OP(step.code)) {
    case BPF_JEQ: return *value == step.k;
    case BPF_JGT: return *value > step.k;
    case BPF_JGE: return *value >= step.k;
    default: return (*value & step.k) != 0;
  }
}

inline FilterVerdict verdict_of(const sock_filter& exit) noexcept {
  if (BPF_RVAL(exit.code) != BPF_K) return FilterVerdict::kills;
  const std::uint32_t action = exit.k & SECCOMP_RET_ACTION_FULL;
  if (action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG) return FilterVerdict::allows;
  return action == SECCOMP_RET_ERRNO ? FilterVerdict::refuses : FilterVerdict::kills;
}

/// The worst that `filter` does to a system call, over all its arguments. Filters jump only
/// forwards, so one pass follows every path.
inline FilterVerdict worst_verdict(std::span<const sock_filter> filter, std::uint32_t call) {
#ifdef __aarch64__
  constexpr std::uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
  constexpr std::uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#endif
  struct Arrival {
    bool reached = false;
    std::optional<std::uint32_t> value = {};  ///< Of the accumulator, if all paths agree.
  };
  std::vector<Arrival> arrivals(filter.size() + 1);
  const auto arrive = [&](std::size_t at, std::optional<std::uint32_t> value) {
    Arrival& next = arrivals[std::min(at, filter.size())];
    next = {true, !next.reached || next.value == value ? value : std::nullopt};
  };
  arrive(0, 0);
  FilterVerdict worst = FilterVerdict::allows;
  for (std::size_t at = 0; at < filter.size(); ++at) {
    const sock_filter& step = filter[at];
    const auto [reached, value] = arrivals[at];
    if (!reached) continue;
    if (BPF_CLASS(step.code) == BPF_RET) {
      worst = std::max(worst, verdict_of(step));
    } else if (step.code == (BPF_JMP | BPF_JA)) {
      arrive(at + 1 + step.k, value);
    } else if (BPF_CLASS(step.code) == BPF_JMP) {
      const std::optional<bool> taken = takes_jump(step, value);
      if (taken != false) arrive(at + 1 + step.jt, value);
      if (taken != true) arrive(at + 1 + step.jf, value);
    } else if (step.code == (BPF_LD | BPF_ABS) && step.k <= offsetof(seccomp_data, arch)) {
      arrive(at + 1, step.k == offsetof(seccomp_data, nr) ? call : kArchitecture);
    } else {
      arrive(at + 1, std::nullopt);
    }
  }
  return arrivals.back().reached ? FilterVerdict::kills : worst;
}

}  // namespace sideband::detail
