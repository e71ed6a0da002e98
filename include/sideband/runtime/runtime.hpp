#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/base/variables.hpp"
#include "sideband/os/thread.hpp"
#include "sideband/runtime/control.hpp"
#include "sideband/runtime/fork_guard.hpp"
#include "sideband/runtime/pipeline.hpp"
#include "sideband/runtime/process_slot.hpp"

namespace sideband::detail {

/// A running agent, as the host's threads see it.
class Runtime {
 public:
  /// A forked child has the object without its threads or rings, and with locks in any state. It
  /// must leave all of that alone, so there the object is never destroyed.
  struct Stop {
    void operator()(Runtime* runtime) const noexcept {
      if (runtime->guard_.in_creator()) std::default_delete<Runtime>{}(runtime);
    }
  };
  using Handle = std::unique_ptr<Runtime, Stop>;

  static Result<Handle> start(Config config) {
    const Uncancellable uncancellable;
    if (const auto valid = validate(config); !valid) return valid.error();
    // The host may change its working folder and its arguments later.
    if (!config.dir.empty()) config.dir = absolute_path(config.dir);
    if (!config.cache_dir.empty()) config.cache_dir = absolute_path(config.cache_dir);
    for (std::string& dir : config.debug_dirs) dir = absolute_path(dir);
    if (config.service.empty()) config.service = program_name();
    auto destination = destination_for(config);
    if (!destination) return destination.error();

    auto guard = ForkGuard::create();
    if (!guard) return guard.error();
    Handle runtime{new Runtime{std::move(*guard), std::make_shared<Control>(std::move(config))}};
    SidebandProcessSlot& slot = process_slot();
    if (!claim(slot.agent_pid))
      return Error{"an agent is already running in this process", EALREADY};
    runtime->slot_ = &slot;
    if (const auto started = runtime->start_threads(*destination); !started) return started.error();
    return runtime;
  }

  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  /// Threads that are stuck on a disk or a terminal are left to finish alone.
  ~Runtime() {
    const Uncancellable uncancellable;
    control_->request_stop();
    Log& log = control_->log();
    if (thread_ && !control_->await_end(now() + kStopPatience)) {
      log.write(LogLevel::warn, "stopping takes too long, so the last batch may be lost");
    }
    thread_.join_or_abandon(now() + kLogPatience);
    log.abandon();
    if (slot_ != nullptr) release(slot_->agent_pid);
  }

  Result<void> flush() {
    if (!guard_.in_creator()) return Error{"this agent belongs to the parent process", ESRCH};
    const Uncancellable uncancellable;
    return control_->flush(now() + kPatience);
  }

  [[nodiscard]] Health health() const {
    return guard_.in_creator() ? control_->health() : Health{};
  }

 private:
  static constexpr Nanos kPatience = std::chrono::seconds{10};
  static constexpr Nanos kStopPatience = std::chrono::milliseconds{900};
  static constexpr Nanos kLogPatience = std::chrono::milliseconds{80};

  Runtime(ForkGuard guard, std::shared_ptr<Control> control)
      : guard_{std::move(guard)}, control_{std::move(control)} {}

  static Result<std::optional<Destination>> destination_for(const Config& config) {
    if (config.url.empty()) return std::optional<Destination>{};
    auto destination = Destination::from(config);
    if (!destination) return destination.error();
    return std::optional{std::move(*destination)};
  }

  Result<void> start_threads(const std::optional<Destination>& destination) {
    for (const std::string& warning : control_->config().warnings) {
      control_->log().write(LogLevel::warn, warning);
    }
    auto thread = Thread::start(
        "sideband-log", [control = control_, destination] { supervise(*control, destination); });
    if (!thread) return thread.error();
    thread_ = std::move(*thread);
    return control_->await_start(now() + kPatience);
  }

  /// This thread has the host's descriptor table, and is the first to start and the last to end. If
  /// it outlives the host's threads, it is the one that runs the host's exit handlers.
  static void supervise(Control& control, const std::optional<Destination>& destination) {
    std::optional<Uplink> uplink;
    if (destination) uplink.emplace(*destination);
    const auto end = [&control] {
      control.log().close();
      control.announce_end();
    };
    const auto capture = Thread::start("sideband-cap", [&control, &uplink, end] {
      run_guarded(control, [&] { return Pipeline::run(control, uplink ? &*uplink : nullptr); });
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
  SidebandProcessSlot* slot_ = nullptr;
  Thread thread_;
};

}  // namespace sideband::detail
