#pragma once

#include <string>

#include "sideband/detail/perf/event.hpp"

namespace sideband::detail {

/// Explains why a probe could not be attached, for the agent's log and `sideband doctor`.
inline std::string why_no_probes(const Error& error) {
  constexpr int kNotSupported = 524;  // The kernel's ENOTSUPP, which errno.h lacks.
  if (error.code == kNotSupported)
    return concat(error.message,
                  "; the kernel may be unable to probe that instruction, so try another line");
  return concat(error.message,
                is_denial(error) ? "; grant CAP_SYS_ADMIN, and allow the bpf call" : "");
}

}  // namespace sideband::detail
