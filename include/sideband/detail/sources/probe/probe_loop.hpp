#pragma once

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/core/control.hpp"
#include "sideband/detail/sources/probe/fork_gate.hpp"
#include "sideband/detail/sources/probe/hints.hpp"
#include "sideband/detail/sources/probe/live_probe.hpp"
#include "sideband/detail/sources/probe/probe_set.hpp"

namespace sideband::detail {

/// The probe thread's work. It attaches the probes, and pauses each while it is past its budget.
/// The uprobes' events belong to this thread, so no thread of the application's inherits them.
class ProbeManager {
 public:
  ProbeManager(Control& control, ProbeSet& set) : control_{&control}, set_{&set} {}
  ProbeManager(const ProbeManager&) = delete;
  ProbeManager& operator=(const ProbeManager&) = delete;
  ~ProbeManager() { ForkGate::open(); }

  void start(const ProbeDefinitions& definitions) {
    for (const SyntaxError& error : definitions.errors)
      set_->add_note(concat("SIDEBAND_PROBES: ", error.describe()));
    const auto complain = [&](std::string_view name, std::string_view cause) {
      set_->add_note(concat("probe ", name, " is not attached: ", cause));
    };
    for (const ChosenProbe& chosen : choose_probes(definitions.valid, complain)) {
      if (interrupted()) break;
      if (const auto started = start(chosen); !started)
        complain(chosen.definition.name, why_no_probes(started.error()));
    }
    ::malloc_trim(0);  // Debug info may have taken hundreds of megabytes.
  }

  /// Returns how soon it must be called again.
  Nanos enforce_budgets() {
    bool busy = false;
    for (Managed& probe : managed_) {
      const bool wanted = set_->with_budget(*probe.shared, [&](ProbeBudget& budget) {
        const bool within = budget.update(now());
        busy = busy || budget.busy();
        return within;
      });
      if (probe.broken || wanted == (probe.live.held() != 0)) continue;
      wanted ? resume(probe) : pause(probe);
      busy = true;
    }
    if (set_->filter().has_children()) follow_children();
    if (now() >= sweep_at_ && set_->take_forked()) {
      for (Managed& probe : managed_) {
        if (!control_->requests().stop) probe.live.sweep_children();
      }
      sweep_at_ = now() + std::chrono::seconds{2};
    }
    return busy ? std::chrono::milliseconds{5} : std::chrono::milliseconds{100};
  }

 private:
  /// Descriptors of attached probes. Closing each takes up to 0.1 s, and exit may take only 1 s.
  static constexpr std::size_t kMaxHeld = 8;

  struct Managed {
    ProbeSet::Probe* shared;
    LiveProbe live;
    bool broken = false;
    bool has_paused = false;
    bool leaves_out_children = false;
  };

  /// Probing children makes other processes trap too, so it lasts only while there are children. It
  /// ends some time after the gate has closed, since a fork may just have passed that.
  void follow_children() {
    if (ForkGate::take_wanted()) set_->note_children();
    const Instant seen_at = set_->children_seen_at();
    const bool wanted = seen_at > now() - std::chrono::seconds{3};
    for (Managed& probe : managed_) {
      if (seen_at < now() - std::chrono::seconds{5}) probe.live.detach_from_children();
      if (!wanted || probe.leaves_out_children || !probe.live.misses_children()) continue;
      const auto attached = probe.live.attach_for_children();
      probe.leaves_out_children = !attached;
      if (!attached) {
        set_->add_note(concat("probe ", probe.shared->plan.definition.name,
                              " misses forked children: ", why_no_probes(attached.error())));
      }
    }
    const auto in_file = [](const Managed& probe) {
      return static_cast<bool>(probe.shared->plan.image);
    };
    wanted || std::none_of(managed_.begin(), managed_.end(), in_file) ? ForkGate::open()
                                                                      : ForkGate::close();
  }

  /// Called now and then while debug info is read. That takes long, and the probes that are
  /// attached already must keep to their budgets meanwhile.
  bool interrupted() {
    enforce_budgets();
    return control_->requests().stop;
  }

  Result<void> start(const ChosenProbe& chosen) {
    const Config& config = control_->config();
    auto plan = plan_probe(chosen.definition, {.debug_dirs = config.debug_dirs,
                                               .vmlinux = config.vmlinux,
                                               .should_stop = [this] { return interrupted(); }});
    if (!plan) return plan.error();
    auto budget = ProbeBudget::create(chosen.definition.budget);
    if (!budget) return budget.error();
    ProbeSet::Probe& shared = set_->add(std::move(*plan), std::move(*budget));
    LiveProbe live{shared.plan,   chosen.object,  shared.first_group,
                   shared.budget, set_->output(), set_->filter()};
    if (const auto started = live.start(kMaxHeld - held_); !started) return started.error();
    if (!shared.plan.left_out.empty())
      set_->add_note(
          concat("probe ", chosen.definition.name, " leaves out ", shared.plan.left_out));
    held_ += live.held();
    set_->with_budget(shared, [](ProbeBudget& own) { own.resume(); });
    managed_.push_back({&shared, std::move(live)});
    return {};
  }

  void pause(Managed& probe) {
    set_->with_budget(*probe.shared, [](ProbeBudget& budget) { budget.pause(); });
    probe.live.detach();
    if (std::exchange(probe.has_paused, true)) return;
    control_->log().write(
        LogLevel::warn, concat("probe ", probe.shared->plan.definition.name,
                               " is past its budget, and pauses now and then; budget= raises it"));
  }

  void resume(Managed& probe) {
    const auto attached = probe.live.attach();
    if (attached)
      return set_->with_budget(*probe.shared, [](ProbeBudget& budget) { budget.resume(); });
    probe.broken = true;
    set_->add_note(concat("probe ", probe.shared->plan.definition.name,
                          " stays paused: ", why_no_probes(attached.error())));
  }

  Control* control_;
  ProbeSet* set_;
  std::vector<Managed> managed_;
  std::size_t held_ = 0;
  Instant sweep_at_;
};

inline Result<void> run_probe_loop(Control& control, ProbeSet& set,
                                   const ProbeDefinitions& definitions) {
  CpuMeter meter{control};
  ProbeManager manager{control, set};
  manager.start(definitions);
  manager.enforce_budgets();
  set.set_ready();
  while (!control.requests().stop) {
    meter.update();
    ForkGate::sleep(manager.enforce_budgets());
  }
  return {};
}

}  // namespace sideband::detail
