#pragma once

#include <sys/stat.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/cpus.hpp"

namespace sideband::detail {

/// Notices CPUs that come online, even after a brief absence. The kernel recreates a CPU's
/// `topology` folder in sysfs each time, which gives it a new inode. A CPU that joins the
/// process's cpuset counts as new too.
class CpuWatch {
 public:
  explicit CpuWatch(TaskId process) : process_{process} {}

  /// The CPUs that came online since the last call, or since construction. One that both left and
  /// came back in that time is found only with `thorough`, which costs a system call for each CPU.
  std::vector<Cpu> arrivals(bool thorough) {
    const std::vector<Cpu> before = std::exchange(usable_, usable_cpus(process_));
    std::vector<Cpu> arrived = usable_;
    std::erase_if(arrived, [&](Cpu cpu) { return has_cpu(before, cpu); });
    if (std::vector<Cpu> online = online_cpus();
        std::exchange(online_, online) == online && !thorough)
      return arrived;
    for (const auto& [cpu, folder] : read()) {
      const auto [known, is_new] = folders_.emplace(cpu, folder);
      if (is_new || std::exchange(known->second, folder) != folder) insert_cpu(arrived, cpu);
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

  TaskId process_;
  std::vector<Cpu> usable_ = usable_cpus(process_);
  std::vector<Cpu> online_ = online_cpus();
  std::map<Cpu, ino_t> folders_ = read();
};

}  // namespace sideband::detail
