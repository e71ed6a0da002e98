#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/os/brief_lock.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/sources/cpu/timer_signal.hpp"

namespace sideband::detail {

/// The CPU timers of this process's threads. Each signals its own thread once in a period. Any
/// thread may call; only `start_missing` allocates.
///
/// The kernel looks at such a timer only at its ticks. So the timers run on the clock that advances
/// only then, and begin at a random phase. Each tick is then equally likely to be sampled, however
/// briefly its thread lives. On the exact clock, a timer that expires after its thread's last tick
/// would never fire.
class ThreadTimers {
 public:
  /// Whether a new thread should call `start_own`.
  static bool are_wanted(const Membership& self) noexcept {
    return self && self.tree().allows_timers() &&
           self.tree().header().timer_mode.load() != TimerMode::off;
  }

  /// The timer ends with the calling thread.
  static void start_own(const Membership& self) noexcept {
    State& own = state();
    const std::lock_guard lock{own.mutex};
    const TaskId thread = own_thread();
    stop_locked(thread);
    if (start_locked(self, thread) == 0 && own.has_key) ::pthread_setspecific(own.key, &own);
  }

  /// Gives a timer to each thread that has none, and drops those of ended threads. It needs procfs.
  static Result<void> start_missing(const Membership& self) {
    const auto threads = own_threads();
    if (!threads) return Error{concat("procfs is needed: ", threads.error().message), ENOENT};
    drop_ended();
    for (const ListedThread& thread : *threads) {
      if (has_timer(thread.id)) continue;
      const std::string name = read_line(concat(thread.folder, "/comm"));
      if (name == kStandbyThreadName || is_kernel_thread_name(name)) continue;
      const int code = start(self, thread.id);
      if (code == EBUSY)
        return Error{concat("the application uses ", signal_name(), " itself"), code};
      if (code != 0 && count() == 0) return system_error("timer_create", code);
    }
    return {};
  }

  /// Returns an `errno`, or 0 if the thread has a timer or has ended.
  static int start(const Membership& self, TaskId thread) noexcept {
    const std::lock_guard lock{state().mutex};
    return find(thread) != nullptr ? 0 : start_locked(self, thread);
  }

  static void stop(TaskId thread) noexcept {
    const std::lock_guard lock{state().mutex};
    stop_locked(thread);
  }

  /// Each timer begins at a new random phase, so that short threads keep their chance.
  static void set_period(Nanos period) noexcept {
    State& own = state();
    const std::lock_guard lock{own.mutex};
    if (Membership::is_silenced() || TimerHandler::period().exchange(period) == period) return;
    for (const Timer& timer : std::span{own.timers}.first(own.count)) {
      if (const itimerspec never{}; !arm(timer))
        ::syscall(SYS_timer_settime, timer.id, 0, &never, nullptr);
    }
  }

  static void stop_all() noexcept {
    State& own = state();
    const auto lock = lock_briefly(own.mutex);
    if (!lock) return;
    while (own.count != 0) stop_locked(own.timers.front().thread);
    own.signal.remove();
  }

  /// A child has none of its parent's timers, and the lock may have been held at the fork.
  static void reset_in_child() noexcept {
    std::construct_at(&state().mutex);
    state().count = 0;
    TimerHandler::reset();
  }

  /// Call it on a thread of the application's, before any other call.
  static void prepare(Nanos period) noexcept {
    State& own = state();
    TimerHandler::period().store(period);
    if (!own.has_key)
      own.has_key = ::pthread_key_create(&own.key, [](void* /*value*/) {
                      if (const Membership self; self) stop(own_thread());
                    }) == 0;
    reset_in_child();
  }

  /// False if the application has taken the signal. If it has only reset it, the timers are dropped
  /// for `start_missing` to replace: the kernel stops those whose signal is ignored.
  static bool keep_signal() noexcept {
    State& own = state();
    const std::lock_guard lock{own.mutex};
    if (own.count == 0) return true;
    for (const bool stopped = own.signal.was_reset(); stopped && own.count != 0;)
      stop_locked(own.timers.front().thread);
    return own.signal.keep_installed();
  }

  static int signal() noexcept {
    const std::lock_guard lock{state().mutex};
    return state().signal.number() == SIGURG ? SIGURG : kSetxidSignal;
  }

  static std::string_view signal_name() noexcept {
    return signal() == SIGURG ? "SIGURG" : "signal 33";
  }

  static std::size_t count() noexcept {
    const std::lock_guard lock{state().mutex};
    return state().count;
  }

 private:
  static constexpr std::size_t kMaxTimers = 16384;

  struct Timer {
    TaskId thread;
    int id;
  };

  struct State {
    std::mutex mutex;
    TimerSignal signal;
    pthread_key_t key;
    bool has_key;
    std::size_t count;
    std::array<Timer, kMaxTimers> timers;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  static Timer* find(TaskId thread) noexcept {
    const auto timers = std::span{state().timers}.first(state().count);
    const auto found = std::find_if(timers.rbegin(), timers.rend(),
                                    [&](const Timer& at) { return at.thread == thread; });
    return found != timers.rend() ? &*found : nullptr;
  }

  static bool has_timer(TaskId thread) noexcept {
    const std::lock_guard lock{state().mutex};
    return find(thread) != nullptr;
  }

  static void drop_ended() noexcept {
    State& own = state();
    const std::lock_guard lock{own.mutex};
    for (std::size_t index = own.count; index-- != 0;) {
      if (!thread_exists(own.timers[index].thread)) stop_locked(own.timers[index].thread);
    }
  }

  static int start_locked(const Membership& self, TaskId thread) noexcept {
    State& own = state();
    if (Membership::is_silenced()) return 0;
    if ((own.count == 0 || own.signal.number() != kSetxidSignal) && !own.signal.keep_installed())
      return EBUSY;
    sigevent event{};
    event.sigev_value.sival_ptr = TimerHandler::tag();
    event.sigev_signo = own.signal.number();
    event.sigev_notify = SIGEV_THREAD_ID;
    // glibc 2.36 has no `sigev_notify_thread_id` for this field.
    event._sigev_un._tid = static_cast<pid_t>(thread);
    int id = 0;
    errno = EAGAIN;
    if (own.count == kMaxTimers ||
        !may_call(SYS_timer_create, SYS_timer_settime, SYS_timer_delete) ||
        ::syscall(SYS_timer_create, thread_clock(thread, CpuClock::ticks), &event, &id) != 0) {
      const int code = errno;
      if (!thread_exists(thread)) return 0;
      self.set_flag(Member::kLacksTimer);
      return code;
    }
    own.timers[own.count++] = {thread, id};
    arm(own.timers[own.count - 1]);
    return 0;
  }

  /// Returns whether it was running.
  static bool arm(const Timer& timer) noexcept {
    const Nanos period = TimerHandler::period().load();
    const auto seed = static_cast<std::uint64_t>(now().time_since_epoch().count());
    const std::uint64_t phase =
        mix(mix(0, seed), raw(timer.thread)) % static_cast<std::uint64_t>(period.count());
    const itimerspec times{to_timespec(period),
                           to_timespec(Nanos{1 + static_cast<std::int64_t>(phase)})};
    itimerspec before{};
    ::syscall(SYS_timer_settime, timer.id, 0, &times, &before);
    return to_nanos(before.it_interval) != Nanos{};
  }

  static void stop_locked(TaskId thread) noexcept {
    Timer* const timer = find(thread);
    if (timer == nullptr) return;
    ::syscall(SYS_timer_delete, timer->id);
    *timer = state().timers[--state().count];
  }
};

}  // namespace sideband::detail
