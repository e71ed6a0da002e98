#pragma once

#include <sys/prctl.h>

#include <string>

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

}  // namespace sideband::detail
