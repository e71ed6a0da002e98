#pragma once

#include <memory>
#include <utility>

#include "sideband/detail/agent/observer.hpp"
#include "sideband/detail/agent/session.hpp"
#include "sideband/detail/os/time_namespace.hpp"

namespace sideband::detail {

/// An agent whose target is another process.
class OutsideAgent final : public RunningAgent {
 public:
  static Result<Handle> start(const Config& config, TaskId process, bool skips_agents) {
    auto plan = Plan::make(config);
    if (!plan) return plan.error();
    read_time_namespace_offsets();
    const TargetOptions target{.root = process,
                               .follows_children = config.fork == ForkMode::follow,
                               .follows_programs = true,
                               .may_have_go = true,
                               .skips_agents = skips_agents};
    auto session = Session::launch({std::move(*plan), target}, /*takes_over=*/false);
    if (!session) return session.error();
    if (const auto started = (*session)->await_start(); !started) return started.error();
    return Handle{new OutsideAgent{std::move(*session)}};
  }

  /// Nobody else waits for it, so it takes the time that its last batch needs.
  void stop() noexcept override {
    if (!session_) return;
    static_cast<void>(flush());
    session_.reset();
  }

  Result<void> flush() noexcept override {
    return control_->await_flush(control_->begin_flush(), now() + Session::kTimeout);
  }

  [[nodiscard]] Health health() const noexcept override { return control_->health(); }

  Result<void> change(const SettingsChange& /*change*/) noexcept override {
    return Error{"not supported", ENOTSUP};
  }

 private:
  explicit OutsideAgent(std::unique_ptr<Session> session)
      : control_{session->control()}, session_{std::move(session)} {}
  ~OutsideAgent() override = default;

  void stop_and_delete() noexcept override {
    stop();
    delete this;
  }

  std::shared_ptr<Control> control_;
  std::unique_ptr<Session> session_;
};

}  // namespace sideband::detail
