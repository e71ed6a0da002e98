#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/procfs.hpp"

// This process's threads, as procfs shows them.

namespace sideband::detail {

inline constexpr std::array<std::string_view, 7> kAgentThreadNames{
    "sideband-log", "sideband-cap", "sideband-out",  "sideband-bpf",
    "sideband-net", "sideband-dns", "sideband-probe"};

inline bool is_agent_thread_name(std::string_view name) noexcept {
  return std::find(kAgentThreadNames.begin(), kAgentThreadNames.end(), name) !=
         kAgentThreadNames.end();
}

inline TaskId own_thread() noexcept { return static_cast<TaskId>(::gettid()); }

struct OwnThread {
  TaskId id;
  std::string folder;  ///< Its folder in procfs.
};

inline Result<std::vector<OwnThread>> own_threads() {
  const auto names = list_folder("/proc/self/task");
  if (!names) return names.error();
  const bool same_numbers = procfs_is_ours();
  std::vector<OwnThread> threads;
  for (const std::string& name : *names) {
    std::string folder = concat("/proc/self/task/", name);
    const std::string ids = same_numbers ? name : read_field(concat(folder, "/status"), "NSpid");
    if (const auto id = parse_unsigned(std::string_view{ids}.substr(ids.rfind('\t') + 1))) {
      threads.push_back({static_cast<TaskId>(*id), std::move(folder)});
    }
  }
  return threads;
}

enum class Owner : std::uint8_t { application, agent, kernel, none };

/// `none` for a thread that has exited.
inline Owner owner_of(const OwnThread& thread) {
  const auto task = read_task_stat(concat(thread.folder, "/stat"));
  if (!task || task->state == 'Z') return Owner::none;
  if (is_agent_thread_name(task->name)) return Owner::agent;
  return task->name.starts_with("iou-") ? Owner::kernel : Owner::application;
}

inline Result<std::vector<OwnThread>> threads_of(Owner owner) {
  auto threads = own_threads();
  if (threads) std::erase_if(*threads, [&](const OwnThread& at) { return owner_of(at) != owner; });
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
  if (!main_thread_has_exited()) return false;
  const auto threads = own_threads();
  // A file that cannot be read is no proof that its thread has gone.
  return threads && std::all_of(threads->begin(), threads->end(), [](const OwnThread& thread) {
           return owner_of(thread) != Owner::application &&
                  read_task_stat(concat(thread.folder, "/stat")).has_value();
         });
}

}  // namespace sideband::detail
