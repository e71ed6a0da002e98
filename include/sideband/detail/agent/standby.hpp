#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

#include "sideband/detail/agent/session.hpp"
#include "sideband/detail/sources/cpu/thread_timers.hpp"
#include "sideband/detail/tree/published_mappings.hpp"
#include "sideband/detail/tree/seat.hpp"

namespace sideband::detail {

/// The one thread that the agent has in a forked child. It sleeps until the tree's agent ends, and
/// then tries to become the next one. Until then it does the little that only this process can do.
class Standby {
 public:
  struct Options {
    bool keeps_root = false;            ///< It has its own root folder by the time `start` returns.
    Instant leave_at = Instant::max();  ///< Unless it has taken over by then.
  };

  /// The inputs outlive the thread.
  static Result<std::unique_ptr<Standby>> start(const SessionInputs& inputs, Options options) {
    std::unique_ptr<Standby> standby{new Standby{inputs, options}};
    auto thread = Thread::start(kStandbyThreadName, [self = standby.get()] { self->run(); });
    if (!thread) return thread.error();
    standby->thread_ = std::move(*thread);
    if (options.keeps_root)
      futex_await(standby->thread_id_, kJoinTimeout, [](std::uint32_t id) { return id != 0; });
    return standby;
  }

  [[nodiscard]] pthread_t handle() const noexcept { return thread_.handle(); }
  [[nodiscard]] bool keeps_root() const noexcept { return options_.keeps_root; }
  [[nodiscard]] bool has_taken_over() const noexcept { return state_.load() == State::leading; }

  /// Keeps it from taking over, without waiting. False if that is too late.
  bool cancel() noexcept {
    State waiting = State::waiting;
    return state_.compare_exchange_strong(waiting, State::cancelled) || waiting == State::cancelled;
  }

  /// Waits until the kernel has removed the thread. False if it is stuck, and this object must then
  /// never be destroyed.
  bool end() noexcept {
    cancel();
    const Instant deadline = now() + kJoinTimeout;
    for (;;) {
      const auto id = static_cast<TaskId>(thread_id_.load());
      if (id != TaskId{} && !thread_exists(id)) return true;
      if (id == own_thread() || now() > deadline) return false;
      inputs_->tree->wake_standby(process_);
      std::this_thread::sleep_for(std::chrono::microseconds{20});
    }
  }

  /// After `end`: the agent that it has started, if any.
  std::unique_ptr<Session> take_session() noexcept {
    return has_session_.load() ? std::move(session_) : nullptr;
  }

 private:
  enum class State : std::uint8_t { waiting, cancelled, leading };

  static constexpr Nanos kJoinTimeout = std::chrono::milliseconds{500};

  Standby(const SessionInputs& inputs, Options options) noexcept
      : inputs_{&inputs}, options_{options} {}

  [[gnu::hot]] void run() {
    if (options_.keeps_root) unshare_filesystem_context();
    thread_id_.store(raw(own_thread()));
    if (options_.keeps_root) futex_wake(thread_id_);
    Futex& word = inputs_->tree->header().seat;
    Seat seat{word};
    for (std::uint32_t seen = word.load(); state_.load() == State::waiting; seen = word.load()) {
      if (Seat::is_vacant(seen)) {
        if (contend(seat)) return;
        continue;
      }
      serve_agent();
      // After a raw `exit` of the last other thread, this one would keep the process alive.
      const Nanos left = std::min<Nanos>(options_.leave_at - now(), std::chrono::minutes{1});
      if (left <= Nanos{} || (std::exchange(has_slept_, true) && main_thread_has_exited())) return;
      futex_wait(word, seen, left, TreeMemory::standby_bit(process_));
    }
    // The kernel wakes only one waiter, which may have been this one.
    if (Seat::is_vacant(word.load())) futex_wake(word);
  }

  /// Returns whether this thread's work is over.
  [[gnu::cold]] bool contend(Seat& seat) {
    const TreeMemory& tree = *inputs_->tree;
    futex_wake(tree.header().seat);
    // A child that is about to exit or execute a program should not begin. One that has dropped its
    // privileges lets the others go first.
    const Nanos delay = std::chrono::milliseconds{::geteuid() == tree.first_user() ? 20 : 60};
    for (const Instant end = now() + delay; now() < end && state_.load() == State::waiting;)
      std::this_thread::sleep_for(std::chrono::milliseconds{5});
    if (thread_count() == 0) return true;  // It has no procfs.
    if (state_.load() != State::waiting || !seat.try_take()) return false;
    State waiting = State::waiting;
    bool same_filters = false;
    run_with_own_descriptors(kStandbyThreadName,
                             [&] { same_filters = inputs_->plan->seccomp.is_unchanged(); });
    if (!same_filters || !state_.compare_exchange_strong(waiting, State::leading)) return true;
    SessionInputs inputs = *inputs_;
    inputs.target.root = own_process();
    auto session = Session::launch(inputs, /*takes_over=*/true);
    if (!session) return true;
    const std::shared_ptr<Control> control = (*session)->control();
    session_ = std::move(*session);
    has_session_.store(true);
    // The session's capture thread takes the seat from this one, or logs why it has failed.
    while (seat.is_held() && !control->await_end(now() + std::chrono::milliseconds{1})) {
    }
    return true;
  }

  static void follow(const LiveSettings& settings) {
    ThreadTimers::set_period(settings.period());
    change_call_hooks(settings);
  }

  [[gnu::hot]] void serve_agent() {
    const Membership self;
    if (!self) return;
    const TimerMode mode = self.tree().header().timer_mode.load();
    const bool is_new = std::exchange(timer_mode_, mode) != mode;
    const std::uint32_t requests = Membership::member().requests.exchange(0);
    if (self.tree().may_change()) follow(self.tree().header().settings.applied());
    if (is_new && mode == TimerMode::off) ThreadTimers::stop_all();
    if (mode == TimerMode::all && (is_new || (requests & Member::kFindThreads) != 0)) {
      ThreadTimers::start(self, own_process());  // This much works without procfs.
      run_with_own_descriptors(kStandbyThreadName,
                               [&] { static_cast<void>(ThreadTimers::start_missing(self)); });
    }
    if ((requests & Member::kPublishMappings) != 0) {
      run_with_own_descriptors(kStandbyThreadName, [&] { publish_mappings(self); });
      self.tree().ring();
    }
  }

  const SessionInputs* inputs_;
  Options options_;
  bool has_slept_ = false;
  TaskId process_ = Membership::process();
  /// The mode that this process's timers follow.
  TimerMode timer_mode_ =
      ThreadTimers::count() != 0 ? inputs_->tree->header().timer_mode.load() : TimerMode::off;
  std::atomic<State> state_{State::waiting};
  Futex thread_id_{0};
  std::atomic<bool> has_session_{false};
  std::unique_ptr<Session> session_;
  Thread thread_;
};

}  // namespace sideband::detail
