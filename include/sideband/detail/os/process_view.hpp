#pragma once

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// Reads the state of one process, which may be this one. What cannot be read comes back empty.
class ProcessView {
 public:
  /// A process of which nothing may be read.
  ProcessView() = default;
  explicit ProcessView(TaskId id) noexcept : id_{id}, own_{id == own_process()} {}
  static ProcessView own() noexcept { return ProcessView{own_process()}; }

  [[nodiscard]] bool is_own() const noexcept { return own_; }

  /// The path of one of its files in procfs.
  [[nodiscard]] std::string path(std::string_view name) const {
    if (own_) return concat("/proc/self/", name);
    return procfs_is_ours() ? concat("/proc/", std::to_string(raw(id_)), "/", name) : "";
  }

  /// For what the main thread's folder no longer shows once that thread has exited.
  [[nodiscard]] std::string thread_path(std::string_view name) const {
    return own_ ? concat("/proc/thread-self/", name) : path(name);
  }

  [[nodiscard]] std::vector<MemoryArea> areas() const {
    return read_memory_areas(thread_path("maps"));
  }

  /// Short where it is unmapped.
  [[nodiscard]] std::string memory(std::uint64_t address, std::size_t size) const {
    // A filter that the application has added since the start might kill for the quicker way.
    if (own_ && ::prctl(PR_GET_SECCOMP) != 0) return read_own_memory(address, size);
    std::string bytes(size, '\0');
    const iovec local{bytes.data(), size};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is another process's.
    const iovec remote{reinterpret_cast<void*>(address), size};
    const long copied = try_call(SYS_process_vm_readv, raw(id_), &local, 1UL, &remote, 1UL, 0UL);
    if (copied < 0 && own_ && errno != EFAULT) return read_own_memory(address, size);
    bytes.resize(copied < 0 ? 0 : static_cast<std::size_t>(copied));
    return bytes;
  }

  [[nodiscard]] Result<std::vector<ListedThread>> threads() const {
    return list_threads(path("task"));
  }

  [[nodiscard]] std::optional<TaskStat> stat() const { return read_task_stat(path("stat")); }

  /// That of all its threads, living and dead. Empty once the process has been reaped. It needs no
  /// permission.
  [[nodiscard]] std::optional<Nanos> cpu_time() const noexcept { return read(CpuClock::exact); }

  /// Divides `total` between user and kernel code as the kernel's ticks have found them.
  [[nodiscard]] ProcessCpu split(Nanos total) const noexcept {
    const auto ticks = static_cast<double>(read(CpuClock::ticks).value_or(Nanos{}).count());
    const auto user = static_cast<double>(read(CpuClock::user_ticks).value_or(Nanos{}).count());
    const double share = user < ticks ? user / ticks : 1;
    const Nanos part{static_cast<std::int64_t>(share * static_cast<double>(total.count()))};
    return {part, total - part};
  }

 private:
  [[nodiscard]] std::optional<Nanos> read(CpuClock kind) const noexcept {
    timespec time{};
    if (clock_reader().load()(process_clock(id_, kind), &time) != 0) return std::nullopt;
    return to_nanos(time);
  }

  TaskId id_{~0U >> 4U};  ///< Higher than any pid.
  bool own_ = false;
};

}  // namespace sideband::detail
