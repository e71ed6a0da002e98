#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sideband/detail/bpf/program.hpp"
#include "sideband/detail/os/procfs.hpp"

// The processes behind programs. The kernel itself remembers only a loader's uid.

namespace sideband::detail {

/// What procfs still knows about a process. Call it only if `procfs_is_ours()`.
inline ProcessRef describe_process(TaskId process) {
  const std::string folder = concat("/proc/", std::to_string(raw(process)));
  return {raw(process), read_line(concat(folder, "/comm")),
          std::string{without_deleted_mark(read_link(concat(folder, "/exe")))}};
}

using Holders = std::map<ProgramId, std::vector<ProcessRef>>;

/// Adds the programs that one process has a descriptor for, directly or through a link.
inline void add_held_programs(TaskId process, Holders& holders, Instant deadline) {
  constexpr std::size_t kMaxHolders = 16;
  const std::string folder = concat("/proc/", std::to_string(raw(process)));
  // `list_folder` has no deadline, and one process may have a million descriptors.
  const std::unique_ptr<DIR, int (*)(DIR*)> fds{::opendir(concat(folder, "/fd").c_str()),
                                                &::closedir};
  for (const dirent* entry = nullptr;
       fds && now() < deadline && (entry = ::readdir(fds.get())) != nullptr;) {
    const std::string_view fd{entry->d_name};
    if (!read_link(concat(folder, "/fd/", fd)).starts_with("anon_inode:bpf")) continue;
    const auto id = parse_unsigned(read_field(concat(folder, "/fdinfo/", fd), "prog_id"));
    if (!id) continue;
    std::vector<ProcessRef>& known = holders[static_cast<ProgramId>(*id)];
    const bool listed = !known.empty() && known.back().pid == raw(process);
    if (!listed && known.size() < kMaxHolders) known.push_back(describe_process(process));
  }
}

/// Who holds each program now. Returns false if `deadline` came before the last process.
inline bool find_holders(Holders& holders, Instant deadline = Instant::max()) {
  const auto names = list_folder("/proc");
  if (!names) return false;
  for (const std::string& name : *names) {
    if (now() > deadline) return false;
    if (const auto pid = parse_unsigned(name))
      add_held_programs(static_cast<TaskId>(*pid), holders, deadline);
  }
  return now() <= deadline;
}

}  // namespace sideband::detail
