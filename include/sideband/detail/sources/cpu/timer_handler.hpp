#pragma once

#include <sys/utsname.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <string_view>

#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/setxid_signal.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Chooses the signal that the timers send, and routes it to `Filter`. For one thread.
///
/// The choice is glibc's reserved signal, which no application uses or blocks. In two cases it is
/// SIGURG instead, which is harmless without a handler. ThreadSanitizer must know of every handler
/// that runs its code. And only Linux is known to drop a timer's pending signal at `exec`, where
/// the reserved one would kill the new program. gVisor, which imitates Linux, reports version 4.
template <SetxidSignal::Filter Filter>
class TimerHandler {
 public:
  TimerHandler() noexcept {
    if (under_thread_sanitizer() || kernel_major_version() < 5 || !SetxidSignal::wrap()) return;
    SetxidSignal::set_filter(Filter);
    signal_ = kSetxidSignal;
    wrapper_ = SetxidSignal::present_handler();
  }
  TimerHandler(const TimerHandler&) = delete;
  TimerHandler& operator=(const TimerHandler&) = delete;

  ~TimerHandler() {
    if (signal_ == SIGURG && urgent_action().sa_sigaction == &on_urgent)
      static_cast<void>(std::signal(SIGURG, SIG_DFL));
  }

  [[nodiscard]] int signal() const noexcept { return signal_; }
  [[nodiscard]] std::string_view signal_name() const noexcept {
    return signal_ == SIGURG ? "SIGURG" : "signal 33";
  }

  /// False if the application has set a handler of its own. If it has only reset or ignored SIGURG,
  /// ours is installed again.
  [[nodiscard]] bool keep_installed() const noexcept {
    if (signal_ == kSetxidSignal) return SetxidSignal::present_handler() == wrapper_;
    const struct sigaction present = urgent_action();
    if (!is_free(present)) return present.sa_sigaction == &on_urgent;
    struct sigaction ours {};
    ours.sa_sigaction = &on_urgent;
    ours.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
    ::sigfillset(&ours.sa_mask);
    struct sigaction replaced {};
    if (::sigaction(SIGURG, &ours, &replaced) != 0) return false;
    if (is_free(replaced)) return true;
    ::sigaction(SIGURG, &replaced, nullptr);  // The application has just installed its own.
    return false;
  }

 private:
  static std::uint64_t kernel_major_version() noexcept {
    utsname system{};
    ::uname(&system);
    std::string_view release = system.release;
    return parse_unsigned(take_until(release, '.')).value_or(0);
  }

  static bool is_free(const struct sigaction& action) noexcept {
    return action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN;
  }

  static struct sigaction urgent_action() noexcept {
    struct sigaction present {};
    ::sigaction(SIGURG, nullptr, &present);
    return present;
  }

  static void on_urgent(int /*signal*/, siginfo_t* info, void* context) noexcept {
    const int saved_errno = errno;
    // An application's handler that calls the one it replaced may pass null pointers.
    if (info != nullptr && context != nullptr) Filter(*info, context);
    errno = saved_errno;
  }

  int signal_ = SIGURG;
  SignalHandler wrapper_ = nullptr;
};

}  // namespace sideband::detail
