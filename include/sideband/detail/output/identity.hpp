#pragma once

#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <string>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/os/cpus.hpp"
#include "sideband/detail/os/process_view.hpp"
#include "sideband/detail/os/random.hpp"
#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// Who writes the batches, and where.
struct Identity {
  std::string boot_id;
  std::string instance;
  HostInfo host;
  ProcessInfo process;

  /// What tells this process's files from others'.
  [[nodiscard]] std::string writer() const {
    return concat(std::to_string(process.pid), "-", instance.substr(0, 8));
  }
};

/// The name that the program was started by. Ask before `main`, which may overwrite it.
inline std::string program_name() {
  const std::string_view name = program_invocation_short_name;
  return std::string{name.empty() ? "unknown" : name.substr(0, 256)};
}

inline HostInfo read_host_info() {
  utsname system{};
  ::uname(&system);
  std::string cpu_model;
  if (const auto info = open_for_reading("/proc/cpuinfo")) {  // Only the first CPU's part.
    cpu_model = find_field(read_at(info->get(), 0, 512), "model name");
  }
  return {system.nodename,
          system.release,
          system.machine,
          cpu_model,
          static_cast<std::uint32_t>(online_cpus().size()),
          wall_now().time_since_epoch() - time_since_boot()};
}

inline Identity read_identity(const Config& config, TaskId target) {
  const std::string executable = read_link(ProcessView{target}.thread_path("exe"));
  ProcessInfo process{config.service,
                      raw(target),
                      std::string{without_deleted_mark(executable)},
                      std::string{kVersion},
                      {}};
  for (const auto& [key, value] : config.labels)
    process.labels.push_back({unreserved_label_key(key), value});
  return {read_boot_id(), hex_bytes(random_bytes()), read_host_info(), std::move(process)};
}

}  // namespace sideband::detail
