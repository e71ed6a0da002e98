#pragma once

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/os/clock.hpp"
#include "sideband/os/result.hpp"
#include "sideband/os/text.hpp"

namespace sideband::detail {

/// Holds off `pthread_cancel`, which would unwind through `noexcept` code and abort the host.
class Uncancellable {
 public:
  Uncancellable() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
  Uncancellable(const Uncancellable&) = delete;
  Uncancellable& operator=(const Uncancellable&) = delete;
  ~Uncancellable() { ::pthread_setcancelstate(previous_, nullptr); }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

/// Lets the calling thread run as soon as it is woken, as far as the kernel allows: the best nice
/// value, and from Linux 6.12 the shortest slice. It gets no real-time priority.
inline void hurry_this_thread() noexcept {
  struct Attributes {  // sched_attr, which older C libraries lack.
    std::uint32_t size = sizeof(Attributes);
    std::uint32_t policy = SCHED_OTHER;
    std::uint64_t flags = 0;
    std::int32_t nice = -20;
    std::uint32_t priority = 0;
    std::uint64_t slice_nanos = 100'000;
    std::uint64_t deadline = 0;
    std::uint64_t period = 0;
  } attributes;
  if (::sched_getscheduler(0) != SCHED_OTHER) return;
  if (::syscall(SYS_sched_setattr, 0, &attributes, 0) == 0) return;
  attributes.nice = ::getpriority(PRIO_PROCESS, 0);
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/// A named thread that takes none of the host's signals and lets no exception escape.
/// The destructor joins it.
class Thread {
 public:
  Thread() = default;

  /// `name` is a literal of at most 15 characters.
  static Result<Thread> start(const char* name, std::function<void()> body) {
    auto task = std::make_unique<Task>(Task{name, std::move(body)});
    sigset_t all;
    sigset_t previous;
    ::sigfillset(&all);
    // The new thread inherits the mask, so no signal can reach it even at its start.
    ::pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t handle{};
    Task* const handed_over = task.release();
    const int code = ::pthread_create(&handle, nullptr, &Thread::run, handed_over);
    ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (code != 0) {
      task.reset(handed_over);
      return system_error("cannot start a thread", code);
    }
    return Thread{handle};
  }

  Thread(Thread&& other) noexcept : handle_{std::exchange(other.handle_, std::nullopt)} {}
  Thread& operator=(Thread other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Thread() {
    if (handle_) ::pthread_join(*handle_, nullptr);
  }

  explicit operator bool() const noexcept { return handle_.has_value(); }

  /// Joins the thread, or leaves it to finish alone if it is still running at `deadline`.
  void join_or_abandon(Instant deadline) noexcept {
    if (!handle_) return;
    const timespec limit = to_timespec(to_wall(deadline).time_since_epoch());
    if (::pthread_timedjoin_np(*handle_, nullptr, &limit) != 0) ::pthread_detach(*handle_);
    handle_.reset();
  }

 private:
  struct Task {
    const char* name;
    std::function<void()> body;
  };

  explicit Thread(pthread_t handle) noexcept : handle_{handle} {}

  static void* run(void* argument) noexcept {
    const std::unique_ptr<Task> task{static_cast<Task*>(argument)};
    ::pthread_setname_np(::pthread_self(), task->name);
    try {
      task->body();
    } catch (...) {
      // Bodies report their own failures. This is for one that fails while doing so.
    }
    return nullptr;
  }

  std::optional<pthread_t> handle_;
};

}  // namespace sideband::detail
