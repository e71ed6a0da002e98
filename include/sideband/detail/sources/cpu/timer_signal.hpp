#pragma once

#include <sys/utsname.h>

#include <csignal>
#include <cstdint>
#include <string_view>
#include <utility>

#include "sideband/detail/os/sanitizer.hpp"
#include "sideband/detail/os/saved_errno.hpp"
#include "sideband/detail/os/setxid_signal.hpp"
#include "sideband/detail/sources/cpu/timer_handler.hpp"

namespace sideband::detail {

/// Chooses the signal that the timers send, and routes it to their handler.
///
/// The choice is glibc's reserved signal, which no application uses or blocks. In two cases it is
/// SIGURG instead, which is harmless without a handler. ThreadSanitizer must know of every handler
/// that runs its code. And only Linux is known to drop a timer's pending signal at `exec`, where
/// the reserved one would kill the new program. gVisor, which imitates Linux, reports version 4.
class TimerSignal {
 public:
  /// Whether the application cannot notice the timers. An older kernel sends their signal from the
  /// interrupt, and so can end a system call that the thread is just entering.
  static bool is_unnoticeable() noexcept {
#ifdef __aarch64__
    constexpr Version kFirstSafe{5, 17};
#else
    constexpr Version kFirstSafe{5, 9};
#endif
    return !under_thread_sanitizer() && kernel_version() >= kFirstSafe;
  }

  /// False if the application has set a handler of its own. If it has only reset or ignored SIGURG,
  /// ours is installed again.
  bool keep_installed() noexcept {
    if (number_ == 0) choose();
    if (number_ == kSetxidSignal) return SetxidSignal::present_handler() == wrapper_;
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

  [[nodiscard]] bool was_reset() const noexcept {
    return number_ == SIGURG && is_free(urgent_action());
  }

  void remove() noexcept {
    if (std::exchange(number_, 0) == SIGURG && urgent_action().sa_sigaction == &on_urgent)
      static_cast<void>(std::signal(SIGURG, SIG_DFL));
  }

  /// 0 until it is installed.
  [[nodiscard]] int number() const noexcept { return number_; }

 private:
  using Version = std::pair<std::uint64_t, std::uint64_t>;

  void choose() noexcept {
    number_ = SIGURG;
    if (under_thread_sanitizer() || kernel_version().first < 5 || !SetxidSignal::wrap()) return;
    SetxidSignal::set_filter(&TimerHandler::on_signal);
    number_ = kSetxidSignal;
    wrapper_ = SetxidSignal::present_handler();
  }

  static Version kernel_version() noexcept {
    utsname system{};
    ::uname(&system);
    std::string_view release = system.release;
    const std::uint64_t major = parse_unsigned(take_until(release, '.')).value_or(0);
    return {major, parse_unsigned(release.substr(0, release.find_first_of(".-"))).value_or(0)};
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
    const SavedErrno saved;
    // An application's handler that calls the one it replaced may pass null pointers.
    if (info != nullptr && context != nullptr) TimerHandler::on_signal(*info, context);
  }

  int number_ = 0;
  SignalHandler wrapper_ = nullptr;
};

}  // namespace sideband::detail
