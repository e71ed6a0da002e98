#pragma once

#include <chrono>
#include <memory>
#include <utility>

#include "sideband/detail/agent/pipeline.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/os/thread.hpp"

namespace sideband::detail {

/// All that a session starts from. It never changes.
struct SessionInputs {
  std::shared_ptr<const Plan> plan;
  TargetOptions target;
  std::shared_ptr<TreeMemory> tree = {};  ///< Keeps the target's alive.
};

/// The threads of a running agent. Only the process that has them may use or destroy it.
class Session {
 public:
  static constexpr Nanos kTimeout = std::chrono::seconds{10};

  static Result<std::unique_ptr<Session>> launch(const SessionInputs& inputs, bool takes_over) {
    const Plan& plan = *inputs.plan;
    std::unique_ptr<Session> session{
        new Session{std::make_shared<Control>(plan.config, plan.standard_error, takes_over)}};
    // It runs the application's log callback, and perhaps its exit handlers.
    auto thread = Thread::start(
        "sideband-log", [control = session->control_, inputs] { supervise(*control, inputs); },
        {.stack_kib = 1024, .heap_kib = takes_over ? 0U : 256U});
    if (!thread) return thread.error();
    session->thread_ = std::move(*thread);
    return session;
  }

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// Threads that are stuck on a disk or a terminal are left to finish alone.
  ~Session() {
    const Uncancellable uncancellable;
    request_and_await_stop(/*process_is_ending=*/false);
    thread_.join_or_abandon(now() + kLogTimeout);
    control_->log().abandon();
  }

  /// Ends a session without allocating or freeing on this thread: a signal handler may have called
  /// `exit` from inside `malloc`.
  static void end_with_process(std::unique_ptr<Session> owned) noexcept {
    if (!owned) return;
    owned->request_and_await_stop(/*process_is_ending=*/true);
    if (under_thread_sanitizer()) return;  // It reports a thread that is not joined.
    Session* const session = owned.release();
    exempt_from_leak_checks(session);
    session->thread_.await_end(now() + kLogTimeout);
    session->control_->log().abandon();
  }

  [[nodiscard]] const std::shared_ptr<Control>& control() const noexcept { return control_; }
  [[nodiscard]] pthread_t first_thread() const noexcept { return thread_.handle(); }

  Result<void> await_start() { return control_->await_start(now() + kTimeout); }

 private:
  static constexpr Nanos kStopTimeout = std::chrono::milliseconds{900};
  static constexpr Nanos kLogTimeout = std::chrono::milliseconds{80};

  explicit Session(std::shared_ptr<Control> control) : control_{std::move(control)} {}

  void request_and_await_stop(bool process_is_ending) noexcept {
    if (std::exchange(stopped_, true)) return;
    control_->request_stop(process_is_ending);
    if (thread_ && !control_->await_end(now() + kStopTimeout))
      control_->log().write_last("stopping takes too long, so the last batch may be lost");
  }

  /// This thread has the application's descriptor table, and is the first to start and the last to
  /// end. If it outlives the application's threads, it is the one that runs the application's exit
  /// handlers.
  static void supervise(Control& control, const SessionInputs& inputs) {
    for (const std::string& warning : control.config().warnings)
      control.log().write(control.takes_over() ? LogLevel::info : LogLevel::warn, warning);
    const auto end = [&control] {
      control.log().close();
      control.report_end();
    };
    const auto capture = Thread::start("sideband-cap", [&control, &inputs, end] {
      run_guarded(control, [&] { return Pipeline::run(control, *inputs.plan, inputs.target); });
      end();
    });
    if (!capture) {
      control.fail(capture.error());
      end();
    }
    control.log().deliver();
  }

  std::shared_ptr<Control> control_;
  Thread thread_;
  bool stopped_ = false;
};

}  // namespace sideband::detail
