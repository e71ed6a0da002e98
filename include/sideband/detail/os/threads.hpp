#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/procfs.hpp"

// Threads, as procfs shows them.

namespace sideband::detail {

/// The one thread that the agent has in a forked child.
inline constexpr const char* kStandbyThreadName = "sideband-wait";

inline constexpr std::array<std::string_view, 10> kAgentThreadNames{
    "sideband-log",   "sideband-cap",  "sideband-out",  "sideband-bpf",  "sideband-net",
    "sideband-probe", "sideband-tree", "sideband-http", "sideband-file", kStandbyThreadName};

constexpr bool is_agent_thread_name(std::string_view name) noexcept {
  return std::find(kAgentThreadNames.begin(), kAgentThreadNames.end(), name) !=
         kAgentThreadNames.end();
}

/// One of those. A thread with another name would be taken for the application's, and so keep its
/// privileges and keep the process alive.
struct AgentThreadName {
  consteval AgentThreadName(const char* name) : text{name} {
    if (!is_agent_thread_name(name)) std::abort();
  }

  const char* text;
};

inline TaskId own_thread() noexcept { return static_cast<TaskId>(::gettid()); }

/// Whether this process has the thread.
inline bool thread_exists(TaskId thread) noexcept {
  return ::tgkill(::getpid(), static_cast<pid_t>(thread), 0) == 0;
}

/// Of this process; 0 without procfs. It opens no descriptor. `tasks` may be the `task` folder, if
/// that is open already.
inline std::size_t thread_count(int tasks = AT_FDCWD) noexcept {
  struct stat status {};
  const char* const path = tasks == AT_FDCWD ? "/proc/self/task" : "";
  return ::fstatat(tasks, path, &status, AT_EMPTY_PATH) == 0 ? status.st_nlink - 2 : 0;
}

/// The kernel's clocks of CPU time. Two of them advance only at its ticks, by a tick's length.
enum class CpuClock : std::uint8_t { ticks = 0, user_ticks = 1, exact = 2 };

inline clockid_t process_clock(TaskId process, CpuClock kind) noexcept {
  return static_cast<clockid_t>(~raw(process) << 3U | raw(kind));
}

/// Only the thread's own process may use it.
inline clockid_t thread_clock(TaskId thread, CpuClock kind) noexcept {
  return static_cast<clockid_t>(~raw(thread) << 3U | 4U | raw(kind));
}

struct ListedThread {
  TaskId id;
  std::string folder;  ///< Its folder in procfs.
};

/// `tasks` is a process's `task` folder.
inline Result<std::vector<ListedThread>> list_threads(const std::string& tasks) {
  const auto names = list_folder(tasks);
  if (!names) return names.error();
  const bool same_numbers = procfs_is_ours();
  std::vector<ListedThread> threads;
  for (const std::string& name : *names) {
    std::string folder = concat(tasks, "/", name);
    const std::string ids = same_numbers ? name : read_field(concat(folder, "/status"), "NSpid");
    if (const auto id = parse_unsigned(std::string_view{ids}.substr(ids.rfind('\t') + 1))) {
      threads.push_back({static_cast<TaskId>(*id), std::move(folder)});
    }
  }
  return threads;
}

inline Result<std::vector<ListedThread>> own_threads() { return list_threads("/proc/self/task"); }

/// io_uring's threads run only in the kernel, and take no signals.
inline bool is_kernel_thread_name(std::string_view name) noexcept {
  return name.starts_with("iou-");
}

enum class Owner : std::uint8_t { application, agent, kernel, none };

/// `none` for a thread that has exited.
inline Owner owner_of(const ListedThread& thread) {
  const auto task = read_task_stat(concat(thread.folder, "/stat"));
  if (!task || task->state == 'Z') return Owner::none;
  if (is_agent_thread_name(task->name)) return Owner::agent;
  return is_kernel_thread_name(task->name) ? Owner::kernel : Owner::application;
}

inline Result<std::vector<ListedThread>> threads_of(Owner owner) {
  auto threads = own_threads();
  if (threads)
    std::erase_if(*threads, [&](const ListedThread& at) { return owner_of(at) != owner; });
  return threads;
}

/// Whether the main thread has called `pthread_exit` while other threads run on.
inline bool main_thread_has_exited() {
  // The link becomes unreadable when the main thread exits. It is tried first because the cost of
  // reading `stat` grows with the number of threads.
  if (char first = 0; ::readlink("/proc/self/exe", &first, 1) == 1) return false;
  const auto task = read_task_stat("/proc/self/stat");
  return task && task->state == 'Z';
}

inline bool only_agent_threads_remain() {
  const auto threads = own_threads();
  // A file that cannot be read is no proof that its thread has gone.
  return threads && std::all_of(threads->begin(), threads->end(), [](const ListedThread& thread) {
           return owner_of(thread) != Owner::application &&
                  read_task_stat(concat(thread.folder, "/stat")).has_value();
         });
}

}  // namespace sideband::detail
