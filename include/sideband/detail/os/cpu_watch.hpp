#pragma once

#include <sys/stat.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Notices CPUs that come online, even after a brief absence. The kernel recreates a CPU's
/// `topology` folder in sysfs each time, which gives it a new inode.
class CpuWatch {
 public:
  /// The CPUs that came online since the last call, or since construction. One that both left and
  /// came back in that time is found only with `thorough`, which costs a system call for each CPU.
  std::vector<Cpu> arrivals(bool thorough) {
    std::vector<Cpu> arrived;
    if (std::vector<Cpu> online = online_cpus();
        std::exchange(online_, online) == online && !thorough)
      return arrived;
    for (const auto& [cpu, folder] : read()) {
      const auto [known, is_new] = folders_.emplace(cpu, folder);
      if (is_new || std::exchange(known->second, folder) != folder) arrived.push_back(cpu);
    }
    return arrived;
  }

 private:
  [[nodiscard]] std::map<Cpu, ino_t> read() const {
    std::map<Cpu, ino_t> folders;
    for (const Cpu cpu : online_) {
      struct stat status {};
      const std::string path =
          concat("/sys/devices/system/cpu/cpu", std::to_string(raw(cpu)), "/topology");
      if (::stat(path.c_str(), &status) == 0) folders[cpu] = status.st_ino;
    }
    return folders;
  }

  std::vector<Cpu> online_ = online_cpus();
  std::map<Cpu, ino_t> folders_ = read();
};

}  // namespace sideband::detail
