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
#include "sideband/detail/os/setxid_signal.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// Keeps the capabilities of the agent's threads equal to those of one application thread, called
/// the reference thread.
///
/// Each thread has its own capabilities. On `setuid` or `setgid`, glibc sends every thread an
/// internal signal whose handler repeats the call, and aborts if the results differ. A
/// single-threaded application may change its capabilities between such calls. The agent's threads
/// would then get another result, and the process would abort. So that handler is wrapped, and the
/// agent's threads first copy the reference thread's capabilities. Application threads run the
/// handler as before. In a process without capabilities nothing is installed.
class PrivilegeMirror {
 public:
  /// Makes the calling thread the reference. It has just started `first`, the agent's first thread.
  static void follow_caller(pthread_t first) noexcept {
    Shared& state = shared();
    state.first.store(first);
    state.reference.store(own_thread());
    state.process.store(own_process());
    state.reference_call.store(Call::none);
    if (state.installed.load()) return watch_for_exit();
    if (Capabilities::of().value_or(Capabilities{}).permitted == 0 || !may_call(SYS_capset) ||
        !SetxidSignal::wrap())
      return;
    SetxidSignal::set_handler(&on_signal);
    state.installed.store(true);
    watch_for_exit();
  }

  /// Call it once our first thread has ended, since its handle will be reused.
  static void forget_first() noexcept { shared().first.store({}); }

  static bool on_agent_thread() noexcept {
    std::array<char, 16> name{};
    ::prctl(PR_GET_NAME, name.data());
    return is_agent_thread_name(name.data()) || ::pthread_self() == shared().first.load();
  }

  /// A `capset` sends no signal, so one thread of ours calls this now and then.
  void catch_up(bool main_has_exited) {
    Shared& state = shared();
    if (!state.installed.load()) return;
    const TaskId reference = state.reference.load();
    if (reference == TaskId{} ||
        (reference == own_process() ? main_has_exited : !signal_thread(reference, 0))) {
      const auto threads = threads_of(Owner::application);
      if (threads && !threads->empty()) state.reference.store(threads->front().id);
    }
    const auto present = reference_capabilities();
    if (!present || present == seen_) return;
    const auto threads = threads_of(Owner::agent);
    if (!threads) return mirror(*present);
    seen_ = present;
    for (const ListedThread& thread : *threads) signal_thread(thread.id, kSetxidSignal);
  }

 private:
  enum class Call : std::uint8_t { none, under_way, changed_user };

  struct Shared {
    std::atomic<bool> installed;
    std::atomic<TaskId> process;
    std::atomic<TaskId> reference;  ///< 0 from its exit until another is found.
    /// The agent's first thread. Its name cannot identify it until it has begun to run.
    std::atomic<pthread_t> first;

    // If another thread makes the call, the reference thread may repeat it before ours do. So it
    // records its state from before and after the call here.
    std::atomic<Call> reference_call;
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

  /// Clears the reference when its thread exits. After `pthread_exit`, the kernel would go on
  /// reporting the main thread's last capabilities.
  static void watch_for_exit() noexcept {
    static const std::optional<pthread_key_t> kKey = []() -> std::optional<pthread_key_t> {
      pthread_key_t key{};
      const auto on_exit = [](void* /*value*/) {
        TaskId self = own_thread();
        shared().reference.compare_exchange_strong(self, {});
      };
      return ::pthread_key_create(&key, on_exit) == 0 ? std::optional{key} : std::nullopt;
    }();
    if (kKey) ::pthread_setspecific(*kKey, &shared());
  }

  static std::optional<Capabilities> reference_capabilities() noexcept {
    const TaskId reference = shared().reference.load();
    return reference == TaskId{} ? std::nullopt : Capabilities::of(reference);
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
  static std::uint64_t user_ids_hash() noexcept {
    std::array<uid_t, 3> ids{};
    ::getresuid(ids.data(), &ids[1], &ids[2]);
    return (std::uint64_t{ids[0]} << 32U | ids[1]) ^ std::uint64_t{ids[2]} * 0x9E3779B97F4A7C15U;
  }

  static void mirror(const Capabilities& reference) noexcept {
    const auto own = Capabilities::of();
    if (!own) return;
    const std::uint64_t permitted = own->permitted & reference.permitted;
    const Capabilities wanted{reference.effective & permitted, permitted,
                              own->inheritable & reference.inheritable};
    if (wanted != own) wanted.apply();
  }

  /// Copies the capabilities that the reference thread had before the call. False if there is no
  /// such thread.
  static bool mirror_reference_before_call() noexcept {
    Shared& state = shared();
    auto reference = reference_capabilities();
    if (!reference) return false;
    const Call call = state.reference_call.load();
    const bool as_call_left_it = call == Call::changed_user &&
                                 reference->effective == state.effective_after.load() &&
                                 reference->permitted == state.permitted_after.load();
    if ((call == Call::under_way || as_call_left_it) &&
        state.users_before.load() == user_ids_hash()) {
      reference->effective = state.effective_before.load();
      reference->permitted = state.permitted_before.load();
    }
    mirror(*reference);
    return true;
  }

  /// Runs glibc's handler on an agent thread. We cannot read whether the reference thread will keep
  /// its capabilities when it stops being root. So we keep ours, and drop them as soon as it has
  /// dropped its own. That needs a short wait, because the thread that made the call is the last to
  /// carry it out.
  static void repeat_call(int signal, siginfo_t* info, void* context) noexcept {
    const bool was_root = has_root_id();
    ::prctl(PR_SET_KEEPCAPS, 1UL);
    SetxidSignal::call_glibc(signal, info, context);
    ::prctl(PR_SET_KEEPCAPS, 0UL);
    if (!was_root || has_root_id()) return;
    for (int round = 0; round < 20 && Capabilities::of().value_or(Capabilities{}).permitted != 0;
         ++round) {
      const timespec pause = to_timespec(std::chrono::microseconds{200});
      ::nanosleep(&pause, nullptr);
      if (const auto reference = reference_capabilities())
        mirror({0, reference->permitted, reference->inheritable});
    }
  }

  static void pass_through_reference(int signal, siginfo_t* info, void* context) noexcept {
    Shared& state = shared();
    const Capabilities before = Capabilities::of().value_or(Capabilities{});
    state.reference_call.store(Call::none);
    state.effective_before.store(before.effective);
    state.permitted_before.store(before.permitted);
    state.users_before.store(user_ids_hash());
    state.reference_call.store(Call::under_way);
    SetxidSignal::call_glibc(signal, info, context);
    const Capabilities after = Capabilities::of().value_or(Capabilities{});
    state.effective_after.store(after.effective);
    state.permitted_after.store(after.permitted);
    state.reference_call.store(user_ids_hash() != state.users_before.load() ? Call::changed_user
                                                                            : Call::none);
  }

  static void on_signal(int signal, siginfo_t* info, void* context) noexcept {
    Shared& state = shared();
    const bool followed = state.process.load() == own_process();
    if (followed && state.reference.load() == own_thread()) {
      pass_through_reference(signal, info, context);
    } else if (followed && on_agent_thread() && mirror_reference_before_call()) {
      if (info->si_code == SI_TKILL) repeat_call(signal, info, context);
    } else {
      SetxidSignal::call_glibc(signal, info, context);
    }
  }

  std::optional<Capabilities> seen_ = Capabilities::of();
};

}  // namespace sideband::detail
