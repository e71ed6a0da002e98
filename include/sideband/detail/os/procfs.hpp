#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// A thread or process, as our pid namespace numbers it.
enum class TaskId : std::uint32_t {};

inline TaskId own_process() noexcept { return static_cast<TaskId>(::getpid()); }

/// A one-line file such as a sysctl, without its line break.
inline std::string read_line(const std::string& path) {
  std::string line = read_file(path);
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

inline std::string read_boot_id() { return read_line("/proc/sys/kernel/random/boot_id"); }

/// The value of `key` among `key: value` lines.
inline std::string find_field(std::string_view content, std::string_view key) {
  for (std::string_view line : split(content, '\n')) {
    if (trim(take_until(line, ':')) == key) return std::string{trim(line)};
  }
  return {};
}

inline std::string read_field(const std::string& path, std::string_view key) {
  return find_field(read_file(path), key);
}

/// The fields of `/proc/PID/stat` that the agent uses.
struct TaskStat {
  std::string name;
  char state;  ///< As in proc(5): `R` is running or runnable, and `Z` has exited.
  TaskId parent;
  bool forked_only;  ///< It has executed no program since it was forked.
  Nanos started{};   ///< Since boot, to a hundredth of a second.
};

/// Parses `PID (NAME) STATE ...`. The name may hold any character, so it ends at the last `)`.
inline std::optional<TaskStat> parse_task_stat(std::string_view content) {
  const std::size_t open = content.find('(');
  const std::size_t close = content.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  constexpr std::uint64_t kForkedOnly = 0x40;  // PF_FORKNOEXEC
  const std::string_view rest = content.substr(close + 1);
  if (rest.size() < 2 || rest[0] != ' ') return std::nullopt;
  const std::vector<std::string_view> fields = split(rest, ' ');
  const auto number = [&](std::size_t at) {
    return at < fields.size() ? parse_unsigned(fields[at]).value_or(0) : 0;
  };
  return TaskStat{std::string{content.substr(open + 1, close - open - 1)}, rest[1],
                  static_cast<TaskId>(number(1)), (number(6) & kForkedOnly) != 0,
                  std::chrono::milliseconds{
                      10 * static_cast<std::int64_t>(number(19) % (std::uint64_t{1} << 39U))}};
}

/// Reads a task's `stat` file. Empty if the task is gone or the file cannot be read.
inline std::optional<TaskStat> read_task_stat(const std::string& path) {
  return parse_task_stat(read_file(path));
}

/// False in a pid namespace that kept its parent's `/proc`. The ids there are not ours, and would
/// lead to other tasks.
inline bool procfs_is_ours() {
  // Only the agent's threads have a table of their own, and they never fork into another namespace.
  // So they can cache the answer.
  static constinit thread_local bool cached = false;
  const bool ours =
      cached || read_field("/proc/self/status", "NSpid").find('\t') == std::string::npos;
  cached = ours && table_of_thread() == DescriptorTable::own;
  return ours;
}

inline bool in_initial_pid_namespace() noexcept {
  constexpr ino_t kInitial = 0xEFFFFFFC;  // PROC_PID_INIT_INO
  struct stat status {};
  return ::stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == kInitial;
}

/// A range of the address space and what backs it.
struct MemoryArea {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  bool executable = false;
  std::string path;  ///< Without " (deleted)".
};

inline std::string_view without_deleted_mark(std::string_view path) noexcept {
  constexpr std::string_view kMark = " (deleted)";
  if (path.ends_with(kMark)) path.remove_suffix(kMark.size());
  return path;
}

/// One line of `/proc/PID/maps`.
inline std::optional<MemoryArea> parse_memory_area(std::string_view line) {
  const auto start = parse_unsigned(take_until(line, '-'), 16);
  const auto end = parse_unsigned(take_until(line, ' '), 16);
  const std::string_view permissions = take_until(line, ' ');
  const auto offset = parse_unsigned(take_until(line, ' '), 16);
  // The device is of no use: on overlayfs and btrfs, `stat` gives another one.
  take_until(line, ' ');
  const auto inode = parse_unsigned(take_until(line, ' '));
  if (!start || !end || !offset || !inode || permissions.size() != 4) return std::nullopt;
  std::string path{without_deleted_mark(trim(line))};
  return MemoryArea{*start, *end, *offset, *inode, permissions[2] == 'x', std::move(path)};
}

/// The areas that are executable or backed by a file, in address order. Empty on failure.
inline std::vector<MemoryArea> read_memory_areas(const std::string& path) {
  std::vector<MemoryArea> areas;
  if (const auto maps = open_for_reading(path)) {
    for_each_line(*maps, [&](std::string_view line) {
      auto area = parse_memory_area(line);
      if (area && (area->executable || area->inode != 0)) areas.push_back(std::move(*area));
    });
  }
  return areas;
}

inline std::vector<MemoryArea> own_memory_areas() {
  return read_memory_areas("/proc/thread-self/maps");
}

/// Reads the process's own memory without the risk of a fault; short where it is unmapped. The
/// kernel copies it through a pipe, since `setuid` closes `/proc/self/mem` and sandboxes deny
/// `process_vm_readv`.
inline std::string read_own_memory(std::uint64_t address, std::size_t size) {
  constexpr std::size_t kPage = 4096;  // No page or pipe is smaller.
  std::array<int, 2> ends{-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return {};
  const auto reading = Descriptor::adopt(ends[0], "pipe");
  const auto writing = Descriptor::adopt(ends[1], "pipe");
  std::string bytes(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const std::size_t piece = std::min(size - done, kPage - (address + done) % kPage);
    // Not by `write`, whose memory a sanitizer would check.
    const long written = ::syscall(SYS_write, writing->get(), address + done, piece);
    if (written <= 0 || ::read(reading->get(), bytes.data() + done, piece) != written) break;
    done += static_cast<std::size_t>(written);
  }
  bytes.resize(done);
  return bytes;
}

}  // namespace sideband::detail
