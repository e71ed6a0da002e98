#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Whether this program is one that starts a service, or runs beside it in a start script. It
/// inherits the service's variables, and would be the first to get its address.
inline bool is_launcher() {
  constexpr auto kLaunchers = std::to_array<std::string_view>(
      {"sh",    "ash",       "bash",      "dash", "ksh93",   "mksh", "zsh",     "busybox",
       "tini",  "dumb-init", "catatonit", "su",   "runuser", "sudo", "timeout", "time",
       "flock", "setsid",    "unshare",   "tee",  "logger",  "cat",  "tail",    "sleep"});
  const std::string path = read_link("/proc/self/exe");
  const std::string_view name = without_deleted_mark(path).substr(path.rfind('/') + 1);
  return std::find(kLaunchers.begin(), kLaunchers.end(), name) != kLaunchers.end();
}

}  // namespace sideband::detail
