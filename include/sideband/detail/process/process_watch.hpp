#pragma once

#include <chrono>
#include <cstdint>

#include "sideband/detail/core/control.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/process/privilege_mirror.hpp"

namespace sideband::detail {

/// Looks for the changes in the application that nothing announces. For the capture thread.
class ProcessWatch {
 public:
  /// `capabilities` are those with which the sources were opened.
  explicit ProcessWatch(const Capabilities& capabilities) noexcept
      : privileged_{capabilities.permitted & kOpeningCapabilities} {}

  /// Call it often. It does each check only as often as that needs.
  void check(Control& control) {
    // After the application's last thread has ended, the agent's would keep the process alive, and
    // they block all signals.
    if (now() >= threads_due_) {
      threads_due_ = now() + std::chrono::seconds{1};
      main_has_exited_ = main_thread_has_exited();
      if (main_has_exited_ && only_agent_threads_remain()) control.request_stop();
    }
    if (now() >= privileges_due_) {
      privileges_due_ = now() + std::chrono::milliseconds{250};
      privileges_.catch_up(main_has_exited_);
    }
    // The kernel checks privileges only when something is opened.
    if (privileged_ != 0 && !control.config().keep_events &&
        (privileged_ & ~Capabilities::of().value_or(Capabilities{0, privileged_}).permitted) != 0)
      control.request_restart();
  }

 private:
  static constexpr std::uint64_t kOpeningCapabilities =
      1ULL << CAP_SYS_ADMIN | 1ULL << CAP_PERFMON | 1ULL << CAP_BPF | 1ULL << CAP_SYSLOG;

  std::uint64_t privileged_;
  PrivilegeMirror privileges_;
  Instant privileges_due_;
  Instant threads_due_;
  bool main_has_exited_ = false;
};

}  // namespace sideband::detail
