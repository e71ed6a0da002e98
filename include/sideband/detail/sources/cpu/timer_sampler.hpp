#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/core/health.hpp"
#include "sideband/detail/os/random.hpp"
#include "sideband/detail/sources/cpu/timer_signal.hpp"

namespace sideband::detail {

/// The CPU clock of any thread of this process, as `pthread_getcpuclockid` would give it.
inline clockid_t cpu_clock_of(TaskId thread) noexcept {
  return static_cast<clockid_t>(~raw(thread) << 3U | 6U);
}

/// Signals one thread each time that it has used a period of CPU time.
class ThreadTimer {
 public:
  static Result<ThreadTimer> start(TaskId thread, Nanos period, const TimerSignal& signal) {
    sigevent event{};
    event.sigev_value.sival_ptr = signal.timer_tag();
    event.sigev_signo = signal.number();
    event.sigev_notify = SIGEV_THREAD_ID;
    // glibc 2.36 has no `sigev_notify_thread_id` for this field.
    event._sigev_un._tid = static_cast<pid_t>(thread);
    timer_t id{};
    if (::timer_create(cpu_clock_of(thread), &event, &id) != 0)
      return system_error("timer_create", errno);
    ThreadTimer timer{id};
    // With a random phase, a short thread has its fair chance of a sample.
    const itimerspec times{to_timespec(period), to_timespec(random_between(Nanos{1}, period))};
    if (::timer_settime(id, 0, &times, nullptr) != 0) return system_error("timer_settime", errno);
    return timer;
  }

  ThreadTimer(ThreadTimer&& other) noexcept : id_{std::exchange(other.id_, std::nullopt)} {}
  ThreadTimer& operator=(ThreadTimer other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~ThreadTimer() {
    if (id_) ::timer_delete(*id_);
  }

 private:
  explicit ThreadTimer(timer_t id) noexcept : id_{id} {}

  std::optional<timer_t> id_;  ///< A null `timer_t` is a valid timer.
};

/// Samples the application's threads with one CPU timer each, for when perf events are denied.
/// Nothing reports new threads, so the owner must regularly have it scan for them. For one thread.
class TimerSampler {
 public:
  static constexpr Nanos kScanInterval = std::chrono::milliseconds{50};

  static Result<TimerSampler> open(Nanos period, std::size_t stack_bytes,
                                   StackPointerOf stack_pointer) {
    // Enough slots for half a second of samples from all CPUs, within 16 MiB. Timers fire at most
    // once for each kernel tick, which is at most 1000 Hz.
    const auto each = static_cast<std::size_t>(
        std::chrono::milliseconds{500} / std::max<Nanos>(period, std::chrono::milliseconds{1}));
    const std::size_t slots = std::clamp<std::size_t>(
        each * online_cpus().size(), 32, std::min<std::size_t>((16U << 20U) / stack_bytes, 2048));
    auto signal = TimerSignal::install(slots, stack_bytes, stack_pointer);
    if (!signal) return signal.error();
    if (const auto trial = ThreadTimer::start(own_thread(), std::chrono::hours{1}, **signal);
        !trial)
      return trial.error();
    TimerSampler sampler{std::move(*signal), period, stack_bytes};
    if (const auto found = sampler.find_threads(); !found) return found.error();
    return sampler;
  }

  [[nodiscard]] std::size_t stack_bytes() const noexcept { return stack_bytes_; }
  [[nodiscard]] bool empty() const noexcept { return signal_->empty(); }

  /// Gives new threads a timer, and adds what was missed to `health`. If the application has taken
  /// the signal, it deletes all timers and fails.
  Result<void> maintain(Health& health) {
    if (auto installed = signal_->keep_installed(); !installed) {
      threads_.clear();
      return installed;
    }
    const Nanos cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    if (cpu - cpu_at_scan_ > std::chrono::milliseconds{1}) {
      cpu_at_scan_ = cpu;
      static_cast<void>(find_threads());
      if (now() >= check_at_) check_silent_threads(health);
    }
    add_count(health.samples_lost, "ring_full", signal_->take_lost());
    add_count(health.gaps, "threads_without_timer", std::exchange(without_timer_, 0));
    return {};
  }

  /// Calls `visit(sample)` for those up to `until`.
  template <class Visit>
  void drain(Instant until, Health& health, Visit visit) {
    signal_->drain(until, [&](const TimerSample& sample) {
      if (!sample.deferred) visit(sample);
      const auto thread = threads_.find(sample.thread);
      if (thread == threads_.end()) return;
      thread->second.sampled = true;
      if (!sample.deferred) return;
      thread->second.skipped = true;
      disarm(thread->second, health);
    });
  }

 private:
  static constexpr std::size_t kMaxTimers = 4096;

  struct WatchedThread {
    std::string folder;
    bool skipped = false;
    std::optional<ThreadTimer> timer = {};
    Nanos cpu_at_last_sample = {};
    bool sampled = false;
    bool counted_as_blocking = false;
  };

  TimerSampler(std::unique_ptr<TimerSignal> signal, Nanos period, std::size_t stack_bytes)
      : signal_{std::move(signal)}, period_{period}, stack_bytes_{stack_bytes} {}

  void arm(TaskId id, WatchedThread& thread) {
    auto timer = ThreadTimer::start(id, period_, *signal_);
    if (timer) {
      thread.timer = std::move(*timer);
      // These two errors mean that the thread has ended.
    } else if (timer.error().code != EINVAL && timer.error().code != ESRCH) {
      ++without_timer_;
    }
  }

  static void disarm(WatchedThread& thread, Health& health) {
    thread.timer.reset();
    if (!std::exchange(thread.counted_as_blocking, true))
      add_count(health.gaps, "threads_blocking_signal", 1);
  }

  Result<void> find_threads() {
    const auto listed = own_threads();
    if (!listed) return Error{concat("procfs is needed: ", listed.error().message), ENOENT};
    std::map<TaskId, WatchedThread> living;
    for (const OwnThread& found : *listed) {
      if (auto known = threads_.extract(found.id)) {
        living.insert(std::move(known));
        continue;
      }
      WatchedThread& thread =
          living[found.id] = {found.folder, owner_of(found) != Owner::application};
      thread.cpu_at_last_sample = read_clock(cpu_clock_of(found.id));
      if (thread.skipped) continue;
      if (living.size() + threads_.size() > kMaxTimers) {
        thread.skipped = true;
        ++without_timer_;
      } else {
        arm(found.id, thread);
      }
    }
    threads_ = std::move(living);
    return {};
  }

  [[nodiscard]] bool blocks_signal(const WatchedThread& thread) const {
    const auto mask = parse_unsigned(read_field(concat(thread.folder, "/status"), "SigBlk"), 16);
    return mask_has(mask.value_or(0), signal_->number());
  }

  /// A thread that blocks the signal loses its timer until it stops doing so. Otherwise all that
  /// time would be charged to the place where it unblocks.
  void check_silent_threads(Health& health) {
    check_at_ = now() + std::chrono::milliseconds{200};
    for (auto& [id, thread] : threads_) {
      if (thread.skipped) continue;
      const Nanos cpu = read_clock(cpu_clock_of(id));
      if (std::exchange(thread.sampled, false)) thread.cpu_at_last_sample = cpu;
      if (cpu - thread.cpu_at_last_sample < 2 * period_ + kScanInterval) continue;
      thread.cpu_at_last_sample = cpu;
      if (blocks_signal(thread)) {
        disarm(thread, health);
      } else if (thread.timer || thread.counted_as_blocking) {
        arm(id, thread);  // A new timer, in case the id now belongs to another thread.
      }
    }
  }

  std::unique_ptr<TimerSignal> signal_;
  Nanos period_;
  std::size_t stack_bytes_;
  std::map<TaskId, WatchedThread> threads_;
  Nanos cpu_at_scan_{};
  Instant check_at_;
  std::uint64_t without_timer_ = 0;
};

}  // namespace sideband::detail
