#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "sideband/detail/agent/call_hooks.hpp"
#include "sideband/detail/agent/child_requests.hpp"
#include "sideband/detail/agent/hooks.hpp"
#include "sideband/detail/agent/running_agent.hpp"
#include "sideband/detail/jit/dump_streams.hpp"
#include "sideband/detail/labels/label_service.hpp"
#include "sideband/detail/os/asan_fork_pause.hpp"
#include "sideband/detail/os/fork_lock.hpp"
#include "sideband/detail/os/time_namespace.hpp"
#include "sideband/detail/process/process_slot.hpp"
#include "sideband/detail/sources/probe/fork_gate.hpp"

namespace sideband::detail {

/// An agent, as the application's threads see it. In a forked child it stands for that child's
/// place in the tree, and passes requests to whichever process runs the agent.
class Runtime final : public RunningAgent {
 public:
  enum class Lifetime : std::uint8_t { object, process };

  static Result<Handle> start(const Config& config, Lifetime lifetime = Lifetime::object) noexcept {
    try {
      return start_or_throw(config, lifetime);
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

  /// A child that is only exiting stays in the profile to its end.
  void stop() noexcept override {
    if (lifetime_ == Lifetime::process) {
      const SavedErrno saved;
      const Uncancellable uncancellable;
      flush_jit_dumps();
    }
    if (lifetime_ == Lifetime::object || !guard_.in_creator() || threads_.runs_agent())
      return leave_tree(/*process_is_ending=*/lifetime_ == Lifetime::process);
    const SavedErrno saved;
    threads_.stop(/*process_is_ending=*/true);
    on_process_exit();
  }

  Result<void> flush() noexcept override {
    try {
      if (!guard_.in_creator()) return Error{"this agent belongs to the parent process", ESRCH};
      const Uncancellable uncancellable;
      if (threads_.has_first_session())
        return control_->await_flush(control_->begin_flush(), now() + Session::kTimeout);
      return stopped_ ? Error{"the agent has stopped", ESRCH}
                      : ask_for_flush(tree(), Session::kTimeout);
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

  [[nodiscard]] Health health() const noexcept override {
    try {
      if (!guard_.in_creator()) return {};
      return threads_.has_first_session() ? control_->health() : ask_for_health(tree());
    } catch (const std::exception&) {
      return {};
    }
  }

  Result<void> change(const SettingsChange& change) noexcept override {
    try {
      if (auto valid = validate(change); !valid) return valid;
      if (!guard_.in_creator()) return Error{"this agent belongs to the parent process", ESRCH};
      if (stopped_) return Error{"the agent has stopped", ESRCH};
      const Uncancellable uncancellable;
      TreeHeader& header = tree().header();
      header.settings.ask(change);
      if (!tree().ask(header.round, Session::kTimeout))
        return Error{"the agent does not answer", ETIMEDOUT};
      return header.settings.outcome_of(change);
    } catch (const std::exception&) {
      return out_of_memory();
    }
  }

 private:
  /// Short enough to need no allocation.
  static Error out_of_memory() noexcept { return {"out of memory", ENOMEM}; }

  static Result<Handle> start_or_throw(const Config& config, Lifetime lifetime) {
    const Uncancellable uncancellable;
    auto plan = Plan::make(config);
    if (!plan) return plan.error();
    const bool may_change = lifetime == Lifetime::object || !config.listen.empty();
    auto guard = ForkGuard::create();
    auto tree = guard ? TreeMemory::create((*plan)->config, may_change) : guard.error();
    if (!tree) return tree.error();
    auto* const runtime =
        new Runtime{std::move(*guard), lifetime, {std::move(*plan), {}, std::move(*tree)}};
    Handle handle{runtime};
    if (const auto started = runtime->start_first_session(); !started) return started.error();
    return handle;
  }

  Runtime(ForkGuard guard, Lifetime lifetime, SessionInputs inputs) noexcept
      : guard_{std::move(guard)}, lifetime_{lifetime}, inputs_{std::move(inputs)} {}

  ~Runtime() override = default;

  /// A child that was not followed has the object without its threads, with locks in any state, and
  /// after `vfork` in its parent's memory. There the object is never destroyed.
  void stop_and_delete() noexcept override {
    stop();
    if (guard_.in_creator() && !in_use_ && lifetime_ == Lifetime::object) delete this;
  }

  /// The one whose forks are watched.
  static std::atomic<Runtime*>& followed() noexcept {
    static constinit std::atomic<Runtime*> runtime{nullptr};
    return runtime;
  }

  [[nodiscard]] TreeMemory& tree() const noexcept { return *inputs_.tree; }

  void leave_tree(bool process_is_ending) noexcept {
    if (!guard_.in_creator() || stopped_.exchange(true) || slot_ == nullptr) return;
    const Uncancellable uncancellable;
    const SavedErrno saved;
    followed().store(nullptr);
    in_use_ = !threads_.stop(process_is_ending);
    LabelService::stop();
    stop_call_hooks();
    in_use_ = !Membership::leave() || in_use_;
    ThreadTimers::stop_all();
    release(slot_->agent_pid);
  }

  Result<void> start_first_session() {
    // A child that could never take over may have an agent of its own instead.
    if (Runtime* const inherited = followed().load();
        inherited != nullptr && !inherited->inputs_.plan->children_may_have_threads &&
        !inherited->threads_.runs_agent())
      inherited->leave_tree(/*process_is_ending=*/false);
    SidebandProcessSlot& slot = process_slot();
    if (!claim(slot.agent_pid))
      return Error{"an agent is already running in this process", EALREADY};
    slot_ = &slot;
    use_true_clocks();
    read_time_namespace_offsets();
    // In a new pid namespace the trial's child would be the first process, and end it.
    if (inputs_.plan->config.seccomp_trial && inputs_.plan->seccomp.mode > 0 &&
        read_link("/proc/thread-self/ns/pid") == read_link("/proc/thread-self/ns/pid_for_children"))
      FatalCalls::find();
    Placement::prepare();
    MallocArenas::check_for_cap();
    ThreadTimers::prepare(LiveSettings::of(inputs_.plan->config).period());
    AgentThreads::current().store(&threads_);
    if (auto entered = Membership::enter(tree()); !entered) return entered;

    const Config& config = inputs_.plan->config;
    const bool follows = config.fork == ForkMode::follow;
    const Hooks::Working hooks = follows || config.sampler != SamplerMode::perf ||
                                         config.heap != 0 || config.locks || tree().may_change()
                                     ? Hooks::install()
                                     : Hooks::Working{};
    inputs_.target = {own_process(),
                      follows,
                      &tree(),
                      LabelService::start(sharing_of(config)),
                      hooks.unloads,
                      hooks.new_threads,
                      /*follows_programs=*/false,
                      tree().has_go()};
    const SilentCalls silent{HookThread::by_name()};
    inputs_.target.is_there_from_start = lifetime_ == Lifetime::process;
    if (config.heap != 0 || tree().may_change())
      static_cast<void>(AllocationSampler::prepare(sharing_of(config)));
    inputs_.target.notes = start_call_hooks(LiveSettings::of(config));
    KernelMappingLock::install();
    auto control = threads_.start_session();
    if (!control) return control.error();
    control_ = std::move(*control);

    AsanForkPause::install();
    [[maybe_unused]] static const int registered =
        ::pthread_atfork(&before_fork, nullptr, &in_forked_child) + std::atexit(&on_process_exit);
    followed().store(this);
    return {};
  }

  [[gnu::hot]] static void before_fork() noexcept {
    constexpr Nanos kQuietTime = std::chrono::milliseconds{200};
    static constinit std::atomic<Instant> forked_at{};
    const SavedErrno saved;
    LabelService::before_fork();
    const Membership self;
    if (!self || !AgentThreads::current().load()->inputs().target.follows_children) return;
    Hooks::note_fork();
    ForkGate::pass();
    // Under timers the agent should learn the parent's libraries before many children use them.
    const bool is_first = now() - forked_at.exchange(now()) > kQuietTime;
    wakes_agent().store(is_first && ThreadTimers::are_wanted(self));
  }

  static std::atomic<bool>& wakes_agent() noexcept {
    static constinit std::atomic<bool> wanted{false};
    return wanted;
  }

  /// It reads only what never changes, so the parent's threads may have been anywhere. Only the
  /// standby thread allocates. A child pays a page fault for each 64 KiB of code that it enters, so
  /// this path is kept in one piece.
  [[gnu::hot, gnu::flatten]] static void in_forked_child() noexcept {
    const SavedErrno saved;
    LazyArray::in_forked_child();
    ForkGate::open();
    Runtime* const runtime = followed().load();
    if (runtime == nullptr || !runtime->inputs_.target.follows_children ||
        !Membership::enter_child()) {
      followed().store(nullptr);
      return Membership::forget_in_child();
    }
    const SilentCalls silent{HookThread::by_name()};
    HookThread::by_name().reseed();
    runtime->guard_.adopt();
    runtime->threads_.forget_in_child();
    claim(runtime->slot_->agent_pid);
    ThreadTimers::reset_in_child();
    const Membership self;
    self.follow_user(/*runs_agent=*/false);
    if (ThreadTimers::are_wanted(self)) ThreadTimers::start_own(self);
    LabelService::continue_in_child();
    wakes_agent().load() ? self.tree().ring() : on_new_task(self);
    runtime->threads_.start_standby();
  }

  ForkGuard guard_;
  Lifetime lifetime_;
  SessionInputs inputs_;
  AgentThreads threads_{inputs_};
  SidebandProcessSlot* slot_ = nullptr;
  std::shared_ptr<Control> control_;  ///< Of the first session.
  std::atomic<bool> stopped_{false};
  bool in_use_ = false;  ///< By a thread that has not ended in time.
};

}  // namespace sideband::detail
