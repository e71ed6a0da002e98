#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

using SignalHandler = void (*)(int, siginfo_t*, void*);

/// glibc reserves this signal, to repeat `setuid` in every thread. Through glibc, an application
/// can neither block it, handle it nor wait for it. glibc's handler ignores what glibc has not
/// sent.
inline constexpr int kSetxidSignal = 33;

/// Lets parts of the agent see that signal before glibc does. Once wrapped, it stays so.
class SetxidSignal {
 public:
  /// Returns true if the signal was its own, so that nobody else gets it.
  using Filter = bool (*)(const siginfo_t&, void* context) noexcept;

  /// An extra argument, by which a wrapper of `syscall` tells our own change of the handler.
  static constexpr long kOwnCall = 0x5B5B5B5B5B5B5B5B;

  /// Call it once the process has a second thread, since glibc installs its handler only then.
  /// False if there is no handler to wrap.
  static bool wrap() noexcept {
    KernelAction action = present_action();
    if (action.handler == nullptr || (action.flags & SA_SIGINFO) == 0) return false;
    SignalHandler none = nullptr;
    if (action.handler != &on_signal &&
        !shared().original.compare_exchange_strong(none, action.handler) && none != action.handler)
      return true;  // Another copy of the agent has wrapped ours since.
    action.handler = &on_signal;
    // An application's handler that jumped out of ours would leave this signal blocked.
    action.mask = ~std::uint64_t{0};
    return ::syscall(SYS_rt_sigaction, kSetxidSignal, &action, nullptr, sizeof action.mask,
                     kOwnCall) == 0;
  }

  static SignalHandler present_handler() noexcept { return present_action().handler; }

  static void set_filter(Filter filter) noexcept { shared().filter.store(filter); }

  /// `handler` gets what the filter leaves, and must pass it on with `call_glibc`.
  static void set_handler(SignalHandler handler) noexcept { shared().handler.store(handler); }

  static void call_glibc(int signal, siginfo_t* info, void* context) noexcept {
    shared().original.load()(signal, info, context);
  }

 private:
  /// glibc's `sigaction` refuses its own signals.
  struct KernelAction {
    SignalHandler handler;
    std::uint64_t flags;
    void (*restorer)();
    std::uint64_t mask;
  };

  struct Shared {
    std::atomic<SignalHandler> original;
    std::atomic<Filter> filter;
    std::atomic<SignalHandler> handler;
  };

  static Shared& shared() noexcept {
    static constinit Shared state{};
    return state;
  }

  static KernelAction present_action() noexcept {
    KernelAction action{};
    ::syscall(SYS_rt_sigaction, kSetxidSignal, nullptr, &action, sizeof action.mask);
    return action;
  }

  static void on_signal(int signal, siginfo_t* info, void* context) noexcept {
    const int saved_errno = errno;
    const Filter filter = shared().filter.load();
    const SignalHandler handler = shared().handler.load();
    if (filter == nullptr || !filter(*info, context))
      (handler != nullptr ? handler : &call_glibc)(signal, info, context);
    errno = saved_errno;
  }
};

}  // namespace sideband::detail
