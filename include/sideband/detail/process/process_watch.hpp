#pragma once

#include <chrono>

#include "sideband/detail/core/control.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/process/privilege_mirror.hpp"

namespace sideband::detail {

/// Looks for the changes in the application that nothing announces. For the capture thread.
class ProcessWatch {
 public:
  /// Call it often. It does each check only as often as that needs.
  void check(Control& control) {
    if (now() >= privileges_due_) {
      privileges_due_ = now() + std::chrono::milliseconds{250};
      privileges_.catch_up();
    }
    // After the application's last thread has ended, the agent's would keep the process alive, and
    // they block all signals.
    if (now() >= threads_due_) {
      threads_due_ = now() + std::chrono::seconds{1};
      if (only_agent_threads_remain()) control.request_stop();
    }
  }

 private:
  PrivilegeMirror privileges_;
  Instant privileges_due_;
  Instant threads_due_;
};

}  // namespace sideband::detail
