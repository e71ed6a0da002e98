#pragma once

#include <pthread.h>
#include <sys/prctl.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "sideband/detail/agent/standby.hpp"
#include "sideband/detail/os/brief_lock.hpp"
#include "sideband/detail/os/saved_errno.hpp"
#include "sideband/detail/process/privilege_mirror.hpp"

namespace sideband::detail {

/// The threads that the agent has in this process: a whole session, a standby thread, or none. The
/// application's threads call it.
class AgentThreads {
 public:
  enum class Change : std::uint8_t { namespaces, privileges };

  /// The inputs outlive it.
  explicit AgentThreads(const SessionInputs& inputs) noexcept : inputs_{&inputs} {}

  /// Those of this process's tree. Use them only while a `Membership` tests true.
  static std::atomic<AgentThreads*>& current() noexcept {
    static constinit std::atomic<AgentThreads*> threads{nullptr};
    return threads;
  }

  [[nodiscard]] const SessionInputs& inputs() const noexcept { return *inputs_; }

  Result<std::shared_ptr<Control>> start_session() {
    const std::lock_guard lock{mutex_};
    auto session = Session::launch(*inputs_, /*takes_over=*/false);
    if (!session) return session.error();
    session_ = std::move(*session);
    has_first_session_.store(true);
    PrivilegeMirror::follow_caller(session_->first_thread());
    if (const auto started = session_->await_start(); !started) return started.error();
    return session_->control();
  }

  /// Whether the session that `start_session` made is still this process's.
  [[nodiscard]] bool has_first_session() const noexcept { return has_first_session_.load(); }

  /// If the threads are being changed, it says yes.
  [[nodiscard]] bool runs_agent() noexcept {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    return !lock || session_ || (standby_ && standby_->has_taken_over());
  }

  /// A child abandons its parent's threads without reading or destroying their state, so those may
  /// have been anywhere.
  void forget_in_child() noexcept {
    std::construct_at(&mutex_);
    exempt_from_leak_checks(session_.release());
    exempt_from_leak_checks(standby_.release());
    has_first_session_.store(false);
  }

  void start_standby(Standby::Options options = {}) noexcept {
    const Plan& plan = *inputs_->plan;
    if (!plan.children_may_have_threads || sandboxed_ || Membership::is_nested() ||
        ::prctl(PR_GET_SECCOMP) != plan.seccomp.mode)
      return;
    try {
      auto standby = Standby::start(*inputs_, options);
      if (!standby) return;
      standby_ = std::move(*standby);
      PrivilegeMirror::follow_caller(standby_->handle());
      if (options.leave_at == Instant::max()) dismiss_standby_with_caller();
    } catch (const std::exception&) {
      // Out of memory: this process is still sampled, but cannot take over.
    }
  }

  /// Ends them all. At exit a sleeping standby thread is left to the kernel, which is quicker.
  /// False if a thread may still use this object.
  bool stop(bool process_is_ending) noexcept {
    const auto lock = lock_briefly(mutex_);
    if (!lock || (process_is_ending && standby_ && standby_->cancel())) return false;
    if (process_is_ending && standby_ && standby_->end()) {
      session_ = standby_->take_session();
      if (!under_thread_sanitizer()) exempt_from_leak_checks(standby_.release());
    }
    const bool ended = end_standby();
    process_is_ending ? Session::end_with_process(std::move(session_)) : session_.reset();
    PrivilegeMirror::forget_first();
    return ended;
  }

  /// Makes a call that changes only the calling thread, or that the kernel refuses in a process
  /// with several. The standby thread is like the main thread, so for that one it steps aside, and
  /// its successor inherits the change. A whole agent does so only if the kernel has refused the
  /// call for its sake.
  template <class Call>
  auto step_aside_for(Change change, Call call) noexcept {
    const Uncancellable uncancellable;
    const auto lock = lock_for_main_thread();
    // One that keeps the old root is about to leave anyway.
    if (!lock || (change == Change::privileges && standby_ && standby_->keeps_root()))
      return call();
    bool stepped_aside = standby_ && end_standby() && !session_;
    auto result = call();
    if (result < 0 && session_ && change == Change::namespaces &&
        (errno == EINVAL || errno == EUSERS) && end_session_if_alone()) {
      stepped_aside = true;
      result = call();
    }
    const SavedErrno saved;
    if (stepped_aside) start_standby();
    return result;
  }

  /// A daemon may change its root just as its parent is leaving, and could not start an agent
  /// there. So the standby thread keeps the old root, but only for a second: it is a way out of the
  /// new one.
  void before_chroot() noexcept {
    const Uncancellable uncancellable;
    const auto lock = lock_for_main_thread();
    if (lock && standby_ && end_standby() && !session_)
      start_standby({.keeps_root = true, .leave_at = now() + kGraceTime});
  }

  /// For a sandbox in which an agent could not start, and around which another thread would be a
  /// way.
  void end_standby_for_good() noexcept {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    sandboxed_ = true;
    if (lock) end_standby();
  }

  /// The process must end with the application's last thread, and with its status. If others
  /// remain, a daemon still gets its chance to take over.
  void on_thread_exit(bool is_raw) noexcept {
    const Uncancellable uncancellable;
    const auto lock = lock_for_main_thread();
    if (lock && standby_ && end_standby() && !session_ && !is_raw && thread_count() > 1)
      start_standby({.leave_at = now() + kGraceTime});
  }

 private:
  static constexpr Nanos kGraceTime = std::chrono::seconds{1};

  /// It tests false on another thread, and in a signal handler that has interrupted one of these
  /// calls.
  std::unique_lock<std::mutex> lock_for_main_thread() noexcept {
    if (own_thread() != own_process()) return {};
    return {mutex_, std::try_to_lock};
  }

  void dismiss_standby_with_caller() noexcept {
    static const std::optional<pthread_key_t> kKey = []() -> std::optional<pthread_key_t> {
      pthread_key_t key{};
      const auto on_exit = [](void* /*value*/) {
        if (const Membership self; self) current().load()->on_thread_exit(/*is_raw=*/false);
      };
      return ::pthread_key_create(&key, on_exit) == 0 ? std::optional{key} : std::nullopt;
    }();
    if (kKey) ::pthread_setspecific(*kKey, this);
  }

  /// False if the thread is stuck.
  bool end_standby() noexcept {
    if (!standby_) return true;
    const bool ended = standby_->end();
    if (auto session = standby_->take_session()) {
      session_ = std::move(session);
      static_cast<void>(session_->control()->await_start(now() + kGraceTime));
    }
    if (!ended) static_cast<void>(standby_.release());
    standby_.reset();
    PrivilegeMirror::forget_first();
    return ended;
  }

  /// Does so if the caller is the application's only thread, and returns once it is the process's.
  bool end_session_if_alone() noexcept {
    try {
      const SavedErrno saved;
      const auto threads = threads_of(Owner::application);
      if (!threads || threads->size() != 1) return false;
    } catch (const std::exception&) {
      return false;
    }
    has_first_session_.store(false);
    session_.reset();
    PrivilegeMirror::forget_first();
    for (const Instant end = now() + std::chrono::milliseconds{500};
         thread_count() > 1 && now() < end;)
      std::this_thread::sleep_for(std::chrono::microseconds{100});
    return true;
  }

  const SessionInputs* inputs_;
  std::mutex mutex_;
  std::unique_ptr<Session> session_;
  std::unique_ptr<Standby> standby_;
  std::atomic<bool> has_first_session_{false};
  std::atomic<bool> sandboxed_{false};  ///< By `end_standby_for_good`, here or in a parent.
};

}  // namespace sideband::detail
