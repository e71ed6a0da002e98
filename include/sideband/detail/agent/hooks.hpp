#pragma once

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <exception>
#include <utility>

#include "sideband/detail/agent/process_events.hpp"
#include "sideband/detail/os/libc_hooks.hpp"
#include "sideband/detail/process/memory_lock.hpp"

namespace sideband::detail {

/// The functions of the C library that the agent wraps. Each does what the original does, and tells
/// the agent of it. Without an agent in the process's tree, it only calls the original.
///
/// A thread may be cancelled or end inside some of them, so those are not `noexcept`.
class Hooks {
 public:
  struct Working {
    bool new_threads;
    bool unloads;
  };

  /// Call it on a thread of the application's. A hook is not reached through a wrapper that has
  /// looked the original up already, such as a sanitizer's.
  static Working install() noexcept {
    Originals& libc = originals();
    const std::array hooks{make_hook("pthread_create", &create_thread, libc.pthread_create),
                           make_hook("dlclose", &close_library, libc.dlclose),
                           make_hook("_exit", &exit_now, libc.exit),
                           make_hook("wait", &wait_for_any_child, libc.wait),
                           make_hook("waitpid", &wait_for_child, libc.waitpid),
                           make_hook("wait3", &wait_for_any_usage, libc.wait3),
                           make_hook("wait4", &wait_for_usage, libc.wait4),
                           make_hook("unshare", &unshare, libc.unshare),
                           make_hook("setns", &enter_namespace, libc.setns),
                           make_hook("capset", &set_capabilities, libc.capset),
                           make_hook("chroot", &change_root, libc.chroot),
                           make_hook("setuid", &set_user, libc.setuid),
                           make_hook("setreuid", &set_two_users, libc.setreuid),
                           make_hook("setresuid", &set_three_users, libc.setresuid),
                           make_hook("mlockall", &lock_memory, libc.mlockall),
                           make_hook("prctl", &control_process, libc.prctl),
                           make_hook("syscall", &system_call, libc.syscall)};
    if (!std::exchange(libc.installed, true)) install_libc_hooks(hooks);
    const auto works = [](const LibcHook& at) {
      return ::dlsym(RTLD_DEFAULT, at.name) == at.replacement;
    };
    return {works(hooks[0]), works(hooks[1])};
  }

  /// Until a process has forked, it has no children whose CPU time matters.
  static void note_fork() noexcept { originals().has_forked.store(true); }

 private:
  using Routine = void* (*)(void*);

  /// The last two are variadic, which makes no difference for these types.
  struct Originals {
    bool installed;
    std::atomic<bool> has_forked;
    int (*pthread_create)(pthread_t*, const pthread_attr_t*, Routine, void*);
    int (*dlclose)(void*);
    void (*exit)(int);
    pid_t (*wait)(int*);
    pid_t (*waitpid)(pid_t, int*, int);
    pid_t (*wait3)(int*, int, rusage*);
    pid_t (*wait4)(pid_t, int*, int, rusage*);
    int (*unshare)(int);
    int (*setns)(int, int);
    int (*capset)(void*, void*);
    int (*chroot)(const char*);
    int (*setuid)(uid_t);
    int (*setreuid)(uid_t, uid_t);
    int (*setresuid)(uid_t, uid_t, uid_t);
    int (*mlockall)(int);
    int (*prctl)(int, long, long, long, long);
    long (*syscall)(long, long, long, long, long, long, long);
  };

  /// What a new thread is to run. It is not allocated, since freeing it would give every thread an
  /// arena of malloc's.
  struct ThreadStart {
    std::atomic<Routine> routine;
    void* argument;
  };

  static Originals& originals() noexcept {
    static constinit Originals libc{};
    return libc;
  }

  template <class T>
  static const T* pointer(long argument) noexcept {
    return reinterpret_cast<const T*>(argument);  // NOLINT(performance-no-int-to-ptr)
  }

  // Threads.

  /// Null if the thread needs no timer, or too many are starting. The agent then finds it later.
  static ThreadStart* prepare_thread(Routine routine, void* argument) noexcept {
    static constinit std::array<ThreadStart, 1024> starts{};
    const SavedErrno saved;
    const Membership self;
    on_new_task(self);
    before_new_thread(self);
    if (!ThreadTimers::are_wanted(self)) return nullptr;
    for (ThreadStart& start : starts) {
      if (Routine none = nullptr; !start.routine.compare_exchange_strong(none, routine)) continue;
      start.argument = argument;
      return &start;
    }
    return nullptr;
  }

  [[gnu::noinline]] static std::pair<Routine, void*> begin_thread(ThreadStart& start) noexcept {
    void* const argument = start.argument;
    const Routine routine = start.routine.exchange(nullptr);
    const SavedErrno saved;
    if (const Membership self; self) ThreadTimers::start_own(self);
    return {routine, argument};
  }

  static void* run_thread(void* start) {
    const auto [routine, argument] = begin_thread(*static_cast<ThreadStart*>(start));
    return routine(argument);
  }

  [[gnu::hot]] static int create_thread(pthread_t* thread, const pthread_attr_t* attributes,
                                        Routine routine, void* argument) {
    ThreadStart* const start =
        Thread::is_entry(routine) ? nullptr : prepare_thread(routine, argument);
    if (start == nullptr) return originals().pthread_create(thread, attributes, routine, argument);
    const int code = originals().pthread_create(thread, attributes, &run_thread, start);
    if (code != 0) start->routine.store(nullptr);
    return code;
  }

  static int close_library(void* handle) {
    before_unload();
    const int result = originals().dlclose(handle);
    after_unload();
    return result;
  }

  static int lock_memory(int flags) {
    if (OwnMemory::is_unlocking_forbidden()) return originals().mlockall(flags);
    try {
      const Uncancellable uncancellable;
      return lock_application_memory(flags, originals().mlockall);
    } catch (const std::exception&) {
      return originals().mlockall(flags);
    }
  }

  // The ends of children.

  static void exit_now(int status) {
    on_process_exit();
    originals().exit(status);
  }

  static bool follows_children() noexcept {
    return originals().has_forked.load() && !Membership::is_silenced();
  }

  static pid_t wait_for_usage(pid_t wanted, int* status, int options, rusage* usage) {
    if (!follows_children()) return originals().wait4(wanted, status, options, usage);
    int own_status = 0;
    rusage own_usage{};
    status = status != nullptr ? status : &own_status;
    usage = usage != nullptr ? usage : &own_usage;
    const pid_t child = originals().wait4(wanted, status, options, usage);
    if (child > 0 && (WIFEXITED(*status) || WIFSIGNALED(*status))) on_reaped(child, *usage);
    return child;
  }

  static pid_t wait_for_any_usage(int* status, int options, rusage* usage) {
    return follows_children() ? wait_for_usage(-1, status, options, usage)
                              : originals().wait3(status, options, usage);
  }

  static pid_t wait_for_child(pid_t wanted, int* status, int options) {
    return follows_children() ? wait_for_usage(wanted, status, options, nullptr)
                              : originals().waitpid(wanted, status, options);
  }

  static pid_t wait_for_any_child(int* status) {
    return follows_children() ? wait_for_usage(-1, status, 0, nullptr) : originals().wait(status);
  }

  // Namespaces and privileges.

  /// Null where the hook has nothing to do, as on the agent's own threads.
  static AgentThreads* threads_of(const Membership& self) noexcept {
    const SavedErrno saved;
    return self && !PrivilegeMirror::on_agent_thread() ? AgentThreads::current().load() : nullptr;
  }

  template <class Call>
  static auto step_aside(AgentThreads::Change change, Call call) noexcept {
    const Membership self;
    AgentThreads* const threads = threads_of(self);
    return threads != nullptr ? threads->step_aside_for(change, call) : call();
  }

  static void before_chroot() noexcept {
    const Membership self;
    if (AgentThreads* const threads = threads_of(self)) threads->before_chroot();
  }

  template <class Result>
  static Result after_user_change(Result result) noexcept {
    if (result == 0) on_user_change();
    return result;
  }

  static int unshare(int flags) {
    return step_aside(AgentThreads::Change::namespaces, [=] { return originals().unshare(flags); });
  }

  static int enter_namespace(int fd, int type) {
    return step_aside(AgentThreads::Change::namespaces,
                      [=] { return originals().setns(fd, type); });
  }

  static int set_capabilities(void* header, void* data) {
    return step_aside(AgentThreads::Change::privileges,
                      [=] { return originals().capset(header, data); });
  }

  static int change_root(const char* path) {
    before_chroot();
    return originals().chroot(path);
  }

  static int set_user(uid_t user) { return after_user_change(originals().setuid(user)); }

  static int set_two_users(uid_t real, uid_t effective) {
    return after_user_change(originals().setreuid(real, effective));
  }

  static int set_three_users(uid_t real, uid_t effective, uid_t saved) {
    return after_user_change(originals().setresuid(real, effective, saved));
  }

  /// Libraries try these calls with wrong arguments, to learn what the kernel has.
  static void before_prctl(long option, long mode, long program) noexcept {
    if (option == PR_SET_TSC && static_cast<int>(mode) == PR_TSC_SIGSEGV) stop_reading_tsc();
    if (option != PR_SET_SECCOMP) return;
    if (mode == SECCOMP_MODE_STRICT) before_seccomp_filter(nullptr);
    if (mode == SECCOMP_MODE_FILTER && program != 0)
      before_seccomp_filter(pointer<sock_fprog>(program));
  }

  [[gnu::hot]] static int control_process(int option, long a, long b, long c, long d) {
    before_prctl(option, a, b);
    return originals().prctl(option, a, b, c, d);
  }

  // The same calls by number.

  static constexpr long kLandlockRestrictSelf = 446;

  [[gnu::hot]] static long system_call(long number, long a, long b, long c, long d, long e,
                                       long f) {
    switch (number) {
      case SYS_unshare:
      case SYS_setns:
      case SYS_capset:
      case kLandlockRestrictSelf:
      case SYS_setuid:
      case SYS_setreuid:
      case SYS_setresuid:
      case SYS_rt_sigprocmask: return watched_call(number, a, b, c, d);
      case SYS_prctl: before_prctl(static_cast<int>(a), b, c); break;
      case SYS_seccomp:
        before_seccomp_call(static_cast<unsigned>(a), static_cast<unsigned>(b), c);
        break;
      case SYS_rt_sigaction:
        if (static_cast<int>(a) == kSetxidSignal && b != 0 && e != SetxidSignal::kOwnCall)
          before_signal_is_taken();
        break;
      case SYS_mlockall: return lock_memory(static_cast<int>(a));
      case SYS_chroot: before_chroot(); break;
      case SYS_exit: before_thread_exit(); break;
      default: break;
    }
    return originals().syscall(number, a, b, c, d, e, f);
  }

  static void before_seccomp_call(unsigned operation, unsigned flags, long program) noexcept {
    if (operation == SECCOMP_SET_MODE_STRICT && flags == 0) before_seccomp_filter(nullptr);
    if (operation == SECCOMP_SET_MODE_FILTER && program != 0)
      before_seccomp_filter(pointer<sock_fprog>(program));
  }

  [[gnu::noinline]] static void before_thread_exit() noexcept {
    const Membership self;
    if (AgentThreads* const threads = threads_of(self)) threads->on_thread_exit(/*is_raw=*/true);
  }

  [[gnu::noinline]] static long watched_call(long number, long a, long b, long c, long d) noexcept {
    const auto call = [=] { return originals().syscall(number, a, b, c, d, 0, 0); };
    if (number == SYS_unshare || number == SYS_setns)
      return step_aside(AgentThreads::Change::namespaces, call);
    if (number == SYS_capset || number == kLandlockRestrictSelf)
      return step_aside(AgentThreads::Change::privileges, call);
    if (number != SYS_rt_sigprocmask)
      return after_user_change(step_aside(AgentThreads::Change::privileges, call));
    const long result = call();
    if (result == 0 && b != 0 && static_cast<int>(a) != SIG_UNBLOCK)
      on_raw_signal_mask(*pointer<std::uint64_t>(b));
    return result;
  }
};

}  // namespace sideband::detail
