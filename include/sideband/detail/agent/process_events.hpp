#pragma once

#include <linux/filter.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <span>

#include "sideband/detail/agent/agent_threads.hpp"
#include "sideband/detail/agent/call_hooks.hpp"
#include "sideband/detail/capture/call_writer.hpp"
#include "sideband/detail/os/readable.hpp"

// What the agent does when the application calls certain functions. These run on the application's
// threads, in any process of the tree, and leave `errno` alone.

namespace sideband::detail {

/// The agent may be waiting to see whether the service has short-lived tasks.
inline void on_new_task(const Membership& self) noexcept {
  if (self && self.tree().header().ring_at_new_task.load() != 0) self.tree().ring();
}

/// A child's threads get the arenas of the agent's, and so do those of a process with eight or more
/// for each CPU.
inline void before_new_thread(const Membership& self) noexcept {
  constexpr std::size_t kMany = 16;
  static constinit std::atomic<std::size_t> started{0};
  if (!self || !MallocArenas::any_trimmed() || LazyArray::are_frozen()) return;
  // Counting threads is slow for a service that starts one for each task.
  const std::size_t count = ++started;
  if (!AgentThreads::current().load()->has_first_session() ||
      (count % (count < 256 ? 4 : 64) == 0 && thread_count() >= kMany))
    MallocArenas::restore();
}

/// Notes a child's CPU time so far, which tells the agent that it has executed no other program.
[[gnu::hot]] inline void on_process_exit() noexcept {
  const SavedErrno saved;
  const Membership self;
  if (!self || AgentThreads::current().load()->runs_agent()) return;
  const Uncancellable uncancellable;
  Member& member = Membership::member();
  if (member.cpu_at_exit.get({})) return;
  if ((TimerHandler::end() || CallWriter::take_written()) &&
      self.tree().header().publish_mappings_at_exit.load() != 0)
    publish_mappings(self);
  member.children_cpu_at_exit.set(ProcessCpu::read(RUSAGE_CHILDREN));
  member.cpu_at_exit.set(ProcessCpu::read());
}

inline void on_reaped(pid_t child, const rusage& usage) noexcept {
  const SavedErrno saved;
  const Membership self;
  if (!self || Membership::is_nested()) return;
  if (Member* const member = self.tree().find_member(static_cast<TaskId>(child)))
    member->cpu_when_reaped.set(ProcessCpu::of(usage));
}

/// Samples in a library can be named only while it is there.
inline void before_unload() noexcept {
  const SavedErrno saved;
  if (const Membership self; self && (TimerHandler::take_sampled() || CallWriter::take_written()))
    self.await_round();
}

inline void after_unload() noexcept {
  if (const Membership self; self) Membership::note_unload();
}

inline void on_user_change() noexcept {
  const SavedErrno saved;
  if (const Membership self; self) self.follow_user(AgentThreads::current().load()->runs_agent());
}

inline void on_raw_signal_mask(std::uint64_t blocked) noexcept {
  if (!mask_has(blocked, kSetxidSignal)) return;
  const SavedErrno saved;
  if (const Membership self; ThreadTimers::are_wanted(self)) self.set_flag(Member::kBlocksSignal);
}

/// Whether a filter does nothing worse than `limit` for any of `calls`.
inline bool is_at_worst(const sock_fprog* program, FilterVerdict limit,
                        std::initializer_list<int> calls) noexcept {
  const auto readable = [](const void* start, std::size_t size) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    return is_readable(address, address + size);
  };
  if (program == nullptr || !readable(program, sizeof *program) ||
      !readable(program->filter, program->len * sizeof(sock_filter)))
    return false;
  try {
    return std::all_of(calls.begin(), calls.end(), [&](int call) {
      return worst_verdict({program->filter, program->len}, static_cast<std::uint32_t>(call)) <=
             limit;
    });
  } catch (const std::exception&) {
    return false;
  }
}

/// Whether the timers and the code in this file can go on under a filter.
inline bool spares_timers(const sock_fprog* program) noexcept {
  return is_at_worst(program, FilterVerdict::allows,
                     {SYS_rt_sigreturn, SYS_getpid, SYS_gettid, SYS_getppid, SYS_futex,
                      SYS_clock_gettime, SYS_getresuid, SYS_timer_create, SYS_timer_settime}) &&
         is_at_worst(
             program, FilterVerdict::refuses,
             {SYS_prctl, SYS_process_vm_readv, SYS_rt_sigprocmask, SYS_rt_sigaction,
              SYS_timer_delete, SYS_tgkill, SYS_uname, SYS_getrusage, SYS_wait4, SYS_mmap,
              SYS_madvise, SYS_openat, SYS_read, SYS_close, SYS_readlinkat, SYS_newfstatat});
}

/// The application's threads make do with a mebibyte more of the shared memory.
inline void stop_mapping_memory() noexcept {
  constexpr std::size_t kBytes = std::size_t{1} << 20U;
  if (LabelPool* const labels = AgentThreads::current().load()->inputs().target.labels)
    labels->memory().map_first(kBytes);
  AgentThreads::current().load()->inputs().tree->for_each_pool(
      [](const SamplePool& pool, const SamplePool* user) {
        if (user == Membership::pool()) pool.map_first(kBytes);
      });
  LazyArray::freeze_all();
}

/// From now on this process and its children make no system calls for the agent on the
/// application's threads. Perf events then sample them.
inline void give_up_timers(const Membership& self) noexcept {
  const bool had_timers = ThreadTimers::are_wanted(self);
  stop_call_hooks();
  stop_mapping_memory();
  OwnMemory::forbid_unlocking();
  Membership::silence();
  ThreadTimers::stop_all();
  Membership::await_other_users(1);
  self.set_flag(Member::kSandboxed);
  if (!AgentThreads::current().load()->runs_agent()) {
    self.tree().hide_pools(nullptr);
  } else if (had_timers) {
    self.await_round();  // A filter may cover the agent's threads too, so they open the events
                         // first.
  }
}

/// `program` is null for the strict mode.
inline void before_seccomp_filter(const sock_fprog* program) noexcept {
  const SavedErrno saved;
  const Uncancellable uncancellable;
  const Membership self;
  if (!self) return;
  AgentThreads::current().load()->end_standby_for_good();
  if (!spares_timers(program)) give_up_timers(self);
  if (!is_at_worst(program, FilterVerdict::allows,
                   {SYS_munlock, SYS_mlock, SYS_mlock2, SYS_prlimit64}))
    OwnMemory::forbid_unlocking();
  const bool is_shared = AgentThreads::current().load()->inputs().target.follows_children;
  if (!is_at_worst(program, FilterVerdict::allows, {SYS_munmap, is_shared ? SYS_mremap : SYS_mmap}))
    stop_mapping_memory();
}

/// Some programs reset every signal in a child. A timer would then kill it, and so would a `setuid`
/// beside a standby thread.
inline void before_signal_is_taken() noexcept {
  const SavedErrno saved;
  const Uncancellable uncancellable;
  const Membership self;
  if (!self) return;
  AgentThreads::current().load()->end_standby_for_good();
  give_up_timers(self);
}

}  // namespace sideband::detail
