#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "sideband/detail/os/procfs.hpp"

// Lists of CPUs, each in ascending order.

namespace sideband::detail {

enum class Cpu : std::uint32_t {};

/// Reads the kernel's list format, such as `0,2-3`.
inline std::vector<Cpu> parse_cpu_list(std::string_view list) {
  constexpr std::uint64_t kMaxCpus = 8192;
  std::vector<Cpu> cpus;
  for (std::string_view range : split(list, ',')) {
    const auto first = parse_unsigned(take_until(range, '-'));
    const auto last = range.empty() ? first : parse_unsigned(range);
    if (!first || !last || *last >= kMaxCpus) return {};
    for (std::uint64_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(static_cast<Cpu>(cpu));
  }
  return cpus;
}

inline bool has_cpu(const std::vector<Cpu>& cpus, Cpu cpu) noexcept {
  return std::binary_search(cpus.begin(), cpus.end(), cpu);
}

inline void insert_cpu(std::vector<Cpu>& cpus, Cpu cpu) {
  if (!has_cpu(cpus, cpu)) cpus.insert(std::lower_bound(cpus.begin(), cpus.end(), cpu), cpu);
}

/// Adds those that a thread may run on now. The default is the calling thread.
inline void insert_allowed_cpus(std::vector<Cpu>& cpus, TaskId thread = {}) {
  std::array<std::uint64_t, 128> allowed{};
  ::syscall(SYS_sched_getaffinity, raw(thread), sizeof allowed, allowed.data());
  for (std::size_t word = 0; word < allowed.size(); ++word) {
    for (std::uint64_t bits = allowed[word]; bits != 0; bits &= bits - 1)
      insert_cpu(cpus, static_cast<Cpu>(64 * word + static_cast<unsigned>(std::countr_zero(bits))));
  }
}

/// Where sysfs is not mounted, the CPUs are taken to be numbered from 0 without gaps. In a
/// container, lxcfs makes up a list that may lack the CPUs in use, so those are added.
inline std::vector<Cpu> online_cpus() {
  std::vector<Cpu> cpus = parse_cpu_list(read_file("/sys/devices/system/cpu/online"));
  if (cpus.empty())
    cpus = parse_cpu_list(concat("0-", std::to_string(::sysconf(_SC_NPROCESSORS_ONLN) - 1)));
  insert_allowed_cpus(cpus);
  insert_allowed_cpus(cpus, own_process());
  return cpus;
}

/// Those of a process's cpuset, to which it could widen its affinity. On a small machine it gives
/// all: that costs little, and covers a cpuset that grows from its first moment.
inline std::vector<Cpu> usable_cpus(TaskId process) {
  constexpr std::size_t kSmallMachine = 16;
  std::vector<Cpu> online = online_cpus();
  if (online.size() <= kSmallMachine) return online;
  const std::string group = read_line(concat("/proc/", std::to_string(raw(process)), "/cpuset"));
  std::vector<Cpu> cpus =
      parse_cpu_list(read_file(concat("/sys/fs/cgroup", group, "/cpuset.cpus.effective")));
  if (cpus.empty())
    cpus =
        parse_cpu_list(read_file(concat("/sys/fs/cgroup/cpuset", group, "/cpuset.effective_cpus")));
  if (cpus.empty()) return online;
  insert_allowed_cpus(cpus, process);
  std::erase_if(online, [&](Cpu cpu) { return !has_cpu(cpus, cpu); });
  return online;
}

/// Those that the kernel was told to keep quiet, by `isolcpus` or `nohz_full`.
inline std::vector<Cpu> isolated_cpus() {
  std::vector<Cpu> cpus = parse_cpu_list(read_file("/sys/devices/system/cpu/isolated"));
  for (const Cpu cpu : parse_cpu_list(read_file("/sys/devices/system/cpu/nohz_full")))
    insert_cpu(cpus, cpu);
  return cpus;
}

}  // namespace sideband::detail
