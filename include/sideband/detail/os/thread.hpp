#pragma once

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "sideband/detail/os/asan_fork_pause.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/hook_thread.hpp"
#include "sideband/detail/os/malloc_arena.hpp"
#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/os/result.hpp"
#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/scheduling.hpp"
#include "sideband/detail/os/text.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// Defers `pthread_cancel`, which would unwind through `noexcept` code and abort the application.
class Uncancellable {
 public:
  Uncancellable() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { ::pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

/// Gives the calling thread, and those that it starts, their own root and working folder. The
/// application's `chroot` then does not affect them, and they do not keep its working folder busy.
/// If `unshare` is denied, they go on sharing both with the application.
inline void unshare_filesystem_context() noexcept {
  if (!may_call(SYS_unshare) || ::unshare(CLONE_FS) != 0) return;
  [[maybe_unused]] const int moved = ::chdir("/");
}

/// At least the size of the thread-local data that each new thread gets. The first call takes the
/// loader's lock, and is always on a thread of the application's.
inline std::size_t thread_local_bytes() noexcept {
  static constinit std::atomic<std::size_t> known{0};
  std::size_t bytes = known.load();
  if (bytes != 0) return bytes;
  bytes = page_size();
  // The loader also keeps room for later libraries, as much as a tunable says.
  if (void* const ask = ::dlsym(RTLD_DEFAULT, "_dl_get_tls_static_info")) {
    std::size_t alignment = 0;
    reinterpret_cast<void (*)(std::size_t*, std::size_t*)>(ask)(&bytes, &alignment);
    known.store(bytes += page_size() + alignment);
    return bytes;
  }
  ::dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t /*size*/, void* sum) {
        for (const auto& part : std::span{module->dlpi_phdr, module->dlpi_phnum}) {
          if (part.p_type == PT_TLS)
            *static_cast<std::size_t*>(sum) += part.p_memsz + 2 * part.p_align;
        }
        return 0;
      },
      &bytes);
  known.store(bytes);
  return bytes;
}

/// The addresses that a thread gets.
struct ThreadSize {
  std::size_t stack_kib = 256;
  /// For `MallocArenas::trim_own`. It is 0 for a thread whose descriptors the application could
  /// notice.
  std::size_t heap_kib = 0;
};

/// A named thread that takes none of the application's signals and lets no exception escape. The
/// destructor joins it.
class Thread {
 public:
  Thread() = default;

  static Result<Thread> start(AgentThreadName name, std::function<void()> body,
                              ThreadSize size = {}) {
    Attributes attributes;
    auto stack = attributes.make_stack(size.stack_kib << 10U);
    if (!stack)
      return Error{concat("cannot start a thread: ", stack.error().message), stack.error().code};
    auto task = std::make_unique<Task>(Task{name.text, std::move(body), size.heap_kib << 10U});
    const Placement placement = task->placement;
    sigset_t all;
    sigset_t previous;
    ::sigfillset(&all);
    // The new thread inherits the mask, so no signal can reach it even at its start.
    ::pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t handle{};
    Task* const handed_over = task.release();
    AsanForkPause::expect_threads(1);
    const int code = ::pthread_create(&handle, &attributes.native, &Thread::run, handed_over);
    ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (code != 0) {
      AsanForkPause::expect_threads(-1);
      task.reset(handed_over);
      return system_error("cannot start a thread", code);
    }
    placement.make_way();
    return Thread{handle, std::move(*stack)};
  }

  Thread(Thread&& other) noexcept
      : handle_{std::exchange(other.handle_, std::nullopt)}, stack_{std::move(other.stack_)} {}
  Thread& operator=(Thread other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(stack_, other.stack_);
    return *this;
  }
  ~Thread() {
    if (handle_) {
      const AsanForkPause::Asleep asleep;
      ::pthread_join(*handle_, nullptr);
    }
    if (stack_ && stack_->data() != nullptr)
      set_leak_check_root(stack_->data(), stack_->size(), false);
  }

  explicit operator bool() const noexcept { return handle_.has_value(); }

  [[nodiscard]] pthread_t handle() const noexcept { return *handle_; }

  /// Whether `pthread_create` has been given one of these threads.
  static bool is_entry(void* (*routine)(void*)) noexcept { return routine == &Thread::run; }

  /// Joins the thread, or leaves it to finish alone if it is still running at `deadline`.
  ///
  /// It polls, because neither timed join will do. `pthread_timedjoin_np` goes by the wall clock,
  /// which can be set back. ThreadSanitizer does not intercept `pthread_clockjoin_np`, and would
  /// report races and a leaked thread in every application that uses the agent.
  void join_or_abandon(Instant deadline) noexcept {
    if (!handle_) return;
    while (::pthread_tryjoin_np(*handle_, nullptr) != 0) {
      // A thread gets to wait for itself if a callback on it calls `exit`.
      if (now() >= deadline || ::pthread_equal(*handle_, ::pthread_self()) != 0) {
        ::pthread_detach(*handle_);
        stack_->abandon();
        break;
      }
      ::usleep(kPollMicros);
    }
    handle_.reset();
  }

  /// Waits like that without joining, which would free memory.
  void await_end(Instant deadline) const noexcept {
    clockid_t clock{};
    while (handle_ && ::pthread_getcpuclockid(*handle_, &clock) == 0 && now() < deadline)
      ::usleep(kPollMicros);
  }

 private:
  static constexpr useconds_t kPollMicros = 200;

  struct Task {
    const char* name;
    std::function<void()> body;
    std::size_t heap_bytes;
    DescriptorTable table = table_of_thread();
    Placement placement = {};
  };

  struct Attributes {
    Attributes() noexcept { ::pthread_attr_init(&native); }
    Attributes(const Attributes&) = delete;
    Attributes& operator=(const Attributes&) = delete;
    ~Attributes() { ::pthread_attr_destroy(&native); }

    /// We map the stack ourselves. In a forked child, glibc would reuse the stack of one of the
    /// parent's threads, and the child may still use data on that stack.
    ///
    /// glibc takes the program's thread-local data out of it, so it is that much larger.
    Result<MappedMemory> make_stack(std::size_t size) {
      size = whole_pages(size + thread_local_bytes());
      auto stack = MappedMemory::stack(page_size() + size);
      if (stack) ::pthread_attr_setstack(&native, stack->data() + page_size(), size);
      return stack;
    }

    pthread_attr_t native{};
  };

  Thread(pthread_t handle, MappedMemory stack) noexcept : handle_{handle} {
    set_leak_check_root(stack.data(), stack.size(), true);
    stack_ = std::move(stack);
  }

  [[gnu::hot]] static void* run(void* argument) noexcept {
    HookThread::by_name().is_silent = true;
    // The thread may have inherited the ban, and libraries read the clocks on it.
    if (tsc_is_forbidden().load()) ::prctl(PR_SET_TSC, PR_TSC_ENABLE);
    AsanForkPause::adopt();
    const RaceChecks checks{RaceChecks::Code::agent};
    std::unique_ptr<Task> task{static_cast<Task*>(argument)};
    ::pthread_setname_np(::pthread_self(), task->name);
    table_of_thread() = task->table;
    task->placement.apply();
    if (task->heap_bytes != 0) MallocArenas::trim_own(task->heap_bytes);
    try {
      task->body();
    } catch (...) {
      // A body reports its own failures. This catches an exception from that report.
    }
    task.reset();
    AsanForkPause::leave();
    return nullptr;
  }

  std::optional<pthread_t> handle_;
  std::optional<MappedMemory> stack_;
};

/// Runs `work` to its end on a thread with a descriptor table of its own, so that its files take no
/// number that the application counts on.
inline void run_with_own_descriptors(AgentThreadName name, const std::function<void()>& work) {
  static_cast<void>(Thread::start(name, [&work] {
    isolate_descriptors();
    work();
  }));
}

}  // namespace sideband::detail
