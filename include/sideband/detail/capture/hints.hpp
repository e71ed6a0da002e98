#pragma once

#include <sys/resource.h>

#include <string>

#include "sideband/detail/os/capabilities.hpp"
#include "sideband/detail/perf/event.hpp"

// Why a feature does not work, and the smallest change that would make it work. The agent's log and
// `sideband doctor` both use these words, and docs/troubleshooting.md is indexed by them.

namespace sideband::detail {

inline std::string why_no_kernel_time() {
  return concat("kernel.perf_event_paranoid is ", paranoid_level(),
                "; run as root or grant CAP_PERFMON");
}

inline std::string why_no_kernel_addresses() {
  const bool may_see = Capabilities::of().value_or(Capabilities{}).has(CAP_SYSLOG);
  if (read_line("/proc/sys/kernel/kptr_restrict") == "2") {
    return concat("kernel.kptr_restrict is 2; lower it to 1",
                  may_see ? "" : ", and grant CAP_SYSLOG");
  }
  if (!may_see) return "kernel addresses are hidden; grant CAP_SYSLOG";
  return "/proc/kallsyms shows no addresses; unmask it, and run outside a user namespace";
}

inline std::string why_no_host_events(const Error& error) {
  return concat(error.message,
                is_denial(error) ? "; grant CAP_PERFMON, or set SIDEBAND_BPF=off" : "");
}

/// For the `bpf` calls that need CAP_SYS_ADMIN.
inline std::string why_no_bpf_call(const Error& error) {
  if (!Capabilities::of().value_or(Capabilities{}).has(CAP_SYS_ADMIN))
    return concat(error.message, "; grant CAP_SYS_ADMIN");
  return concat(
      error.message,
      "; a seccomp filter, a security module or a user namespace forbids the call: allow it");
}

inline std::string why_rings_shrunk(std::size_t ring_bytes) {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return concat("perf rings were shrunk to ", std::to_string(ring_bytes / 1024),
                " KiB a CPU, so samples may be lost: raise RLIMIT_MEMLOCK from ",
                std::to_string(limit.rlim_cur / 1024), " KiB");
}

inline std::string why_rings_do_not_fit(std::size_t cpus) {
  return concat("perf rings for ", std::to_string(cpus),
                " CPUs would take too much of RLIMIT_MEMLOCK; raise it, or grant CAP_IPC_LOCK");
}

inline std::string why_no_whole_cpus(const Error& error) {
  return concat("events on whole CPUs need CAP_PERFMON and CAP_BPF (", error.message, ")");
}

}  // namespace sideband::detail
