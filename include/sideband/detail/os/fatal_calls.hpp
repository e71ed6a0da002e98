#pragma once

#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>

#include "sideband/detail/os/mapping.hpp"

namespace sideband::detail {

/// The system calls for which the seccomp filters would kill the process. Filters cannot be read,
/// so the calls that the agent can do without are tried in a throwaway child.
class FatalCalls {
 public:
  /// For the calling thread's filters, which the agent's threads will inherit.
  static void find() {
    if (::prctl(PR_GET_SECCOMP) != SECCOMP_MODE_FILTER) return;
    auto page = MappedMemory::sparse(page_size(), Sharing::with_children);
    if (!page) return;
    auto& next = *reinterpret_cast<std::atomic<std::size_t>*>(page->data());
    while (try_in_child(next) && next.load() < kOptional.size())
      found().fetch_or(1U << next.fetch_add(1));
  }

  /// Async-signal-safe.
  static bool has(long call) noexcept {
    const auto index = std::find(kOptional.begin(), kOptional.end(), call) - kOptional.begin();
    return (found().load(std::memory_order_relaxed) >> index & 1U) != 0;
  }

 private:
  static constexpr std::array<long, 18> kOptional{SYS_perf_event_open,
                                                  SYS_bpf,
                                                  SYS_close_range,
                                                  SYS_unshare,
                                                  SYS_capset,
                                                  SYS_sched_setattr,
                                                  SYS_sched_setaffinity,
                                                  SYS_sched_setscheduler,
                                                  SYS_timer_create,
                                                  SYS_timer_settime,
                                                  SYS_timer_delete,
                                                  SYS_process_vm_readv,
                                                  SYS_io_uring_setup,
                                                  SYS_io_uring_enter,
                                                  SYS_io_uring_register,
                                                  SYS_bind,
                                                  SYS_listen,
                                                  SYS_accept4};

  static std::atomic<std::uint32_t>& found() noexcept {
    static constinit std::atomic<std::uint32_t> bits{0};
    return bits;
  }

  /// Tries the calls from `next` on, which stays at the one that was fatal. The child runs no
  /// handler of the application's, dumps no core, and sends no SIGCHLD.
  static bool try_in_child(std::atomic<std::size_t>& next) noexcept {
    sigset_t all;
    sigset_t previous;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &previous);
    const long child = ::syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (child == 0) {
      ::prctl(PR_SET_DUMPABLE, 0UL);
      for (; next.load() < kOptional.size(); ++next) {
        const long call = kOptional[next.load()];
        ::syscall(call, call == SYS_unshare ? long{CLONE_FS} : -1L, -1L, -1L, -1L, -1L, -1L);
      }
      ::syscall(SYS_exit_group, 0L);
    }
    if (child > 0) ::syscall(SYS_wait4, child, nullptr, __WCLONE, nullptr);
    ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return child > 0;
  }
};

/// False, with `errno` as after a refusal, if one of `calls` would be fatal.
inline bool may_call(auto... calls) noexcept {
  if (!(FatalCalls::has(calls) || ...)) return true;
  errno = EPERM;
  return false;
}

/// Like `syscall`, but a fatal call fails.
inline long try_call(long call, auto... arguments) noexcept {
  return may_call(call) ? ::syscall(call, arguments...) : -1;
}

}  // namespace sideband::detail
