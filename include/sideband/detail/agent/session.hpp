#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/detail/agent/pipeline.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/labels/label_service.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/os/time_namespace.hpp"
#include "sideband/detail/process/fork_guard.hpp"
#include "sideband/detail/process/fork_safety.hpp"
#include "sideband/detail/process/privilege_mirror.hpp"

namespace sideband::detail {

/// The agent's threads in one process. Only that process may use or destroy it.
class Session {
 public:
  /// `parent` is given in a forked child.
  static Result<std::unique_ptr<Session>> launch(const std::shared_ptr<const Plan>& plan,
                                                 std::optional<TaskId> parent) {
    if (!parent) read_time_namespace_offsets();
    auto guard = ForkGuard::create();
    if (!guard) return guard.error();
    std::unique_ptr<Session> session{new Session{
        std::move(*guard), std::make_shared<Control>(plan->config, plan->standard_error, parent)}};
    LabelPool* const labels = LabelService::start(parent.has_value());
    auto thread = Thread::start("sideband-log", [control = session->control_, plan, labels] {
      supervise(*control, *plan, labels);
    });
    if (!thread) return thread.error();
    session->thread_ = std::move(*thread);
    PrivilegeMirror::follow_caller(session->thread_.handle());
    return session;
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() { stop(); }

  /// Threads that are stuck on a disk or a terminal are left to finish alone.
  void stop() noexcept {
    if (std::exchange(stopped_, true)) return;
    const Uncancellable uncancellable;
    control_->request_stop();
    Log& log = control_->log();
    if (thread_ && !control_->await_end(now() + kStopTimeout)) {
      log.write(LogLevel::warn, "stopping takes too long, so the last batch may be lost");
    }
    thread_.join_or_abandon(now() + kLogTimeout);
    log.abandon();
    LabelService::stop();
    PrivilegeMirror::forget_first();
  }

  /// Any process may ask these two.
  [[nodiscard]] bool in_creator() const noexcept { return guard_.in_creator(); }
  [[nodiscard]] TaskId process() const noexcept { return guard_.creator(); }

  Result<void> await_start() { return control_->await_start(now() + kTimeout); }

  Result<void> flush() {
    const Uncancellable uncancellable;
    return control_->flush(now() + kTimeout);
  }

  [[nodiscard]] Health health() const { return control_->health(); }

 private:
  static constexpr Nanos kTimeout = std::chrono::seconds{10};
  static constexpr Nanos kStopTimeout = std::chrono::milliseconds{900};
  static constexpr Nanos kLogTimeout = std::chrono::milliseconds{80};
  /// Most children execute another program or exit within this, and then nothing was opened for
  /// them.
  static constexpr Nanos kChildDelay = std::chrono::milliseconds{100};

  Session(ForkGuard guard, std::shared_ptr<Control> control)
      : guard_{std::move(guard)}, control_{std::move(control)} {}

  /// This thread has the application's descriptor table, and is the first to start and the last to
  /// end. If it outlives the application's threads, it is the one that runs the application's exit
  /// handlers.
  static void supervise(Control& control, const Plan& plan, LabelPool* labels) {
    if (control.parent()) {
      control.await_output_wakeup(now() + kChildDelay);
      if (control.requests().stop || !plan.seccomp.is_unchanged()) return control.report_end();
    } else {
      for (const std::string& warning : control.config().warnings)
        control.log().write(LogLevel::warn, warning);
    }
    Sinks sinks;
    for (const SinkFactory& make_sink : plan.sinks) sinks.push_back(make_sink());
    const auto end = [&control] {
      control.log().close();
      control.report_end();
    };
    const auto capture = Thread::start("sideband-cap", [&control, &sinks, &plan, labels, end] {
      run_guarded(control, [&] { return Pipeline::run(control, plan, sinks, labels); });
      end();
    });
    if (!capture) {
      control.fail(capture.error());
      end();
    }
    control.log().deliver();
  }

  ForkGuard guard_;
  std::shared_ptr<Control> control_;
  Thread thread_;
  bool stopped_ = false;
};

}  // namespace sideband::detail
