#pragma once

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sideband/detail/os/capabilities.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// Keeps the capabilities of our threads equal to those of one thread of the host's, the model.
///
/// Capabilities belong to threads, but glibc has every thread repeat a `setuid` or `setgid`, in the
/// handler of a signal of its own, and aborts if their results differ. A host that believes itself
/// alone, and changes its capabilities between such calls, would die of our threads. So that
/// handler is wrapped: our threads first take on the model's capabilities. The host's threads pass
/// through unchanged. In a process without capabilities nothing is installed.
class PrivilegeMirror {
 public:
  /// Call it on the model, which has just started our first thread.
  static void follow_caller(pthread_t first) noexcept {
    Shared& state = shared();
    state.first.store(first);
    state.model.store(own_thread());
    state.process.store(own_process());
    state.model_call.store(Call::none);
    if (state.original.load() != nullptr) return watch_for_exit();
    if (Capabilities::of().value_or(Capabilities{}).permitted == 0) return;

    KernelAction action{};
    if (::syscall(SYS_rt_sigaction, kSetIdSignal, nullptr, &action, sizeof action.mask) != 0)
      return;
    if (action.handler == nullptr || (action.flags & SA_SIGINFO) == 0) return;  // Not glibc's.
    state.original.store(action.handler);
    action.handler = &on_signal;
    ::syscall(SYS_rt_sigaction, kSetIdSignal, &action, nullptr, sizeof action.mask);
    watch_for_exit();
  }

  /// Call it once our first thread has ended, since its handle will be reused.
  static void forget_first() noexcept { shared().first.store({}); }

  /// A `capset` sends no signal, so one thread of ours calls this now and then.
  void catch_up() {
    Shared& state = shared();
    if (state.original.load() == nullptr) return;
    const TaskId model = state.model.load();
    if (model == TaskId{} ||
        (model == own_process() ? main_thread_has_exited() : !signal_thread(model, 0))) {
      const auto threads = threads_of(Owner::application);
      if (threads && !threads->empty()) state.model.store(threads->front().id);
    }
    const auto present = model_capabilities();
    if (!present || present == seen_) return;
    const auto threads = threads_of(Owner::agent);
    if (!threads) return mirror(*present);
    seen_ = present;
    for (const OwnThread& thread : *threads) signal_thread(thread.id, kSetIdSignal);
  }

 private:
  static constexpr int kSetIdSignal = 33;

  using Handler = void (*)(int, siginfo_t*, void*);

  /// glibc's `sigaction` refuses its own signals.
  struct KernelAction {
    Handler handler;
    std::uint64_t flags;
    void (*restorer)();
    std::uint64_t mask;
  };

  enum class Call : std::uint8_t { none, under_way, changed_user };

  struct Shared {
    std::atomic<Handler> original;
    std::atomic<TaskId> process;
    std::atomic<TaskId> model;     ///< 0 from its exit until another is found.
    std::atomic<pthread_t> first;  ///< It has the host's name until it has begun to run.

    // If another thread makes the call, the model may repeat it before we do. It leaves word here
    // of how it stood before.
    std::atomic<Call> model_call;
    std::atomic<std::uint64_t> users_before;
    std::atomic<std::uint64_t> effective_before;
    std::atomic<std::uint64_t> permitted_before;
    std::atomic<std::uint64_t> effective_after;
    std::atomic<std::uint64_t> permitted_after;
  };

  static Shared& shared() noexcept {
    static constinit Shared state{};
    return state;
  }

  /// After `pthread_exit` the main thread would go on showing the capabilities that it had.
  static void watch_for_exit() noexcept {
    static const std::optional<pthread_key_t> kKey = []() -> std::optional<pthread_key_t> {
      pthread_key_t key{};
      const auto on_exit = [](void* /*value*/) {
        TaskId self = own_thread();
        shared().model.compare_exchange_strong(self, {});
      };
      return ::pthread_key_create(&key, on_exit) == 0 ? std::optional{key} : std::nullopt;
    }();
    if (kKey) ::pthread_setspecific(*kKey, &shared());
  }

  static std::optional<Capabilities> model_capabilities() noexcept {
    const TaskId model = shared().model.load();
    return model == TaskId{} ? std::nullopt : Capabilities::of(model);
  }

  static bool has_root_id() noexcept {
    std::array<uid_t, 3> ids{};
    ::getresuid(ids.data(), &ids[1], &ids[2]);
    return ids[0] == 0 || ids[1] == 0 || ids[2] == 0;
  }

  /// glibc's handler ignores a signal that is queued like this.
  static bool signal_thread(TaskId thread, int signal) noexcept {
    siginfo_t info{};
    info.si_code = SI_QUEUE;
    return ::syscall(SYS_rt_tgsigqueueinfo, ::getpid(), thread, signal, &info) == 0;
  }

  /// A hash of the calling thread's three user ids.
  static std::uint64_t users() noexcept {
    std::array<uid_t, 3> ids{};
    ::getresuid(ids.data(), &ids[1], &ids[2]);
    return (std::uint64_t{ids[0]} << 32U | ids[1]) ^ std::uint64_t{ids[2]} * 0x9E3779B97F4A7C15U;
  }

  static bool on_thread_of_ours() noexcept {
    std::array<char, 16> name{};
    ::prctl(PR_GET_NAME, name.data());
    return is_agent_thread_name(name.data()) || ::pthread_self() == shared().first.load();
  }

  static void mirror(const Capabilities& model) noexcept {
    const auto own = Capabilities::of();
    if (!own) return;
    const std::uint64_t permitted = own->permitted & model.permitted;
    const Capabilities wanted{model.effective & permitted, permitted,
                              own->inheritable & model.inheritable};
    if (wanted != own) wanted.apply();
  }

  /// False if there is no model.
  static bool mirror_model_before_call() noexcept {
    Shared& state = shared();
    auto model = model_capabilities();
    if (!model) return false;
    const Call call = state.model_call.load();
    const bool as_call_left_it = call == Call::changed_user &&
                                 model->effective == state.effective_after.load() &&
                                 model->permitted == state.permitted_after.load();
    if ((call == Call::under_way || as_call_left_it) && state.users_before.load() == users()) {
      model->effective = state.effective_before.load();
      model->permitted = state.permitted_before.load();
    }
    mirror(*model);
    return true;
  }

  /// Whether the model keeps its capabilities when it stops being root cannot be read, so we keep
  /// ours, and give them up as soon as it has. The thread that made the call is the last to carry
  /// it out.
  static void repeat_call(int signal, siginfo_t* info, void* context) noexcept {
    const bool was_root = has_root_id();
    ::prctl(PR_SET_KEEPCAPS, 1UL);
    shared().original.load()(signal, info, context);
    ::prctl(PR_SET_KEEPCAPS, 0UL);
    if (!was_root || has_root_id()) return;
    for (int round = 0; round < 20 && Capabilities::of().value_or(Capabilities{}).permitted != 0;
         ++round) {
      const timespec pause = to_timespec(std::chrono::microseconds{200});
      ::nanosleep(&pause, nullptr);
      if (const auto model = model_capabilities())
        mirror({0, model->permitted, model->inheritable});
    }
  }

  static void pass_through_model(int signal, siginfo_t* info, void* context) noexcept {
    Shared& state = shared();
    const Capabilities before = Capabilities::of().value_or(Capabilities{});
    state.model_call.store(Call::none);
    state.effective_before.store(before.effective);
    state.permitted_before.store(before.permitted);
    state.users_before.store(users());
    state.model_call.store(Call::under_way);
    state.original.load()(signal, info, context);
    const Capabilities after = Capabilities::of().value_or(Capabilities{});
    state.effective_after.store(after.effective);
    state.permitted_after.store(after.permitted);
    state.model_call.store(users() != state.users_before.load() ? Call::changed_user : Call::none);
  }

  static void on_signal(int signal, siginfo_t* info, void* context) noexcept {
    const int saved_errno = errno;
    Shared& state = shared();
    const bool followed = state.process.load() == own_process();
    if (followed && state.model.load() == own_thread()) {
      pass_through_model(signal, info, context);
    } else if (followed && on_thread_of_ours() && mirror_model_before_call()) {
      if (info->si_code == SI_TKILL) repeat_call(signal, info, context);
    } else {
      state.original.load()(signal, info, context);
    }
    errno = saved_errno;
  }

  std::optional<Capabilities> seen_ = Capabilities::of();
};

}  // namespace sideband::detail
