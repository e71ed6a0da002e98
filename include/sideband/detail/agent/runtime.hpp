#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/agent/running_agent.hpp"
#include "sideband/detail/agent/session.hpp"
#include "sideband/detail/process/process_slot.hpp"

namespace sideband::detail {

/// An agent, as the application's threads see it: one session in each process that it follows.
class Runtime final : public RunningAgent {
 public:
  static Result<Handle> start(const Config& config) noexcept {
    try {
      return start_or_throw(config);
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

  void stop() noexcept override {
    if ((session_ && !session_->in_creator()) || std::exchange(stopped_, true)) return;
    Runtime* self = this;
    followed().compare_exchange_strong(self, nullptr);
    if (session_) session_->stop();
    if (slot_ != nullptr) release(slot_->agent_pid);
  }

  Result<void> flush() noexcept override {
    try {
      if (!session_->in_creator()) return Error{"this agent belongs to the parent process", ESRCH};
      return session_->flush();
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

  [[nodiscard]] Health health() const noexcept override {
    try {
      return session_->in_creator() ? session_->health() : Health{};
    } catch (const std::exception&) {
      return {};
    }
  }

 private:
  /// Short enough to need no allocation.
  static Error out_of_memory() noexcept { return {"out of memory", ENOMEM}; }

  static Result<Handle> start_or_throw(const Config& config) {
    const Uncancellable uncancellable;
    auto plan = Plan::make(config);
    if (!plan) return plan.error();
    auto* const runtime = new Runtime{std::move(*plan)};
    Handle handle{runtime};
    if (const auto started = runtime->start_first_session(); !started) return started.error();
    if (runtime->plan_->config.fork == ForkMode::follow) runtime->follow_forks();
    return handle;
  }

  ~Runtime() override = default;

  /// A child that was not followed has the object without its threads or rings, with locks in any
  /// state, and after `vfork` in its parent's memory. There the object is never destroyed.
  void stop_and_delete() noexcept override {
    stop();
    if (!session_ || session_->in_creator()) delete this;
  }

  explicit Runtime(std::shared_ptr<const Plan> plan) noexcept : plan_{std::move(plan)} {}

  static std::atomic<Runtime*>& followed() noexcept {
    static constinit std::atomic<Runtime*> runtime{nullptr};
    return runtime;
  }

  Result<void> start_first_session() {
    SidebandProcessSlot& slot = process_slot();
    if (!claim(slot.agent_pid))
      return Error{"an agent is already running in this process", EALREADY};
    slot_ = &slot;
    auto session = Session::launch(plan_, std::nullopt);
    if (!session) return session.error();
    session_ = std::move(*session);
    return session_->await_start();
  }

  void follow_forks() noexcept {
    [[maybe_unused]] static const int registered =
        ::pthread_atfork(nullptr, nullptr, &in_forked_child);
    followed().store(this);
  }

  /// It reads only what never changes, so the parent's threads may have been anywhere.
  static void in_forked_child() noexcept {
    Runtime* const runtime = followed().load();
    if (runtime == nullptr) return;
    const int saved_errno = errno;
    try {
      auto session = runtime->plan_->seccomp.is_unchanged()
                         ? Session::launch(runtime->plan_, runtime->session_->process())
                         : Error{};
      if (session) {
        static_cast<void>(std::exchange(runtime->session_, std::move(*session)).release());
        claim(runtime->slot_->agent_pid);
      }
    } catch (const std::exception&) {
      // Out of memory: the child goes unprofiled.
    }
    errno = saved_errno;
  }

  std::shared_ptr<const Plan> plan_;
  SidebandProcessSlot* slot_ = nullptr;
  std::unique_ptr<Session> session_;
  bool stopped_ = false;
};

}  // namespace sideband::detail
