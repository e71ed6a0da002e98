#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/model.hpp"
#include "sideband/detail/sources/probe/prologue.hpp"

namespace sideband::detail {

/// What the probe thread shares with the capture thread. Nothing slow is done under
/// its lock.
class ProbeSet {
 public:
  struct Probe {
    ProbePlan plan;      ///< It never changes.
    ProbeBudget budget;  ///< Use it through `with_budget`; only its map needs no lock.
    GroupId first_group;
    bool listed = false;
  };

  /// The filter outlives the set.
  ProbeSet(HitOutput output, const ProcessFilter& filter)
      : output_{std::move(output)}, filter_{&filter} {}

  [[nodiscard]] const ProcessFilter& filter() const noexcept { return *filter_; }

  /// The capture thread reads its rings. The probe thread uses only its maps.
  [[nodiscard]] HitOutput& output() noexcept { return output_; }

  /// The result lives as long as the set. Batches list it from the first `with_budget` on.
  Probe& add(ProbePlan plan, ProbeBudget budget) {
    const std::lock_guard lock{mutex_};
    Probe& probe = probes_.emplace_back(
        Probe{std::move(plan), std::move(budget), static_cast<GroupId>(groups_.size())});
    for (const ProbePlan::Group& group : probe.plan.groups)
      groups_.emplace_back(&probe.plan, &group);
    return probe;
  }

  template <class Use>
  auto with_budget(Probe& probe, Use use) {
    const std::lock_guard lock{mutex_};
    probe.listed = true;
    return use(probe.budget);
  }

  /// Nulls for a number that was never given out.
  std::pair<const ProbePlan*, const ProbePlan::Group*> find(GroupId group) const {
    const std::lock_guard lock{mutex_};
    return raw(group) < groups_.size() ? groups_[raw(group)] : decltype(groups_)::value_type{};
  }

  void add_note(std::string note) {
    const std::lock_guard lock{mutex_};
    notes_.push_back(std::move(note));
  }

  std::vector<std::string> take_notes() {
    const std::lock_guard lock{mutex_};
    return std::exchange(notes_, {});
  }

  void note_fork() noexcept { forked_.store(true); }
  bool take_forked() noexcept { return forked_.exchange(false); }

  /// When the target was last seen to have a child that should be probed.
  void note_children() noexcept { children_seen_at_.store(now()); }
  [[nodiscard]] Instant children_seen_at() const noexcept { return children_seen_at_.load(); }

  /// Whether each definition has been attached or refused.
  [[nodiscard]] bool ready() const noexcept { return ready_.load(); }
  void set_ready() noexcept { ready_.store(true); }

  /// Adds for how long each probe was attached or paused since the last call, and what it lost.
  void update_records(Instant end, std::vector<ProbeRecord>& records, Health& health) {
    const std::lock_guard lock{mutex_};
    for (Probe& probe : probes_) {
      if (!probe.listed) continue;
      const ProbeDefinition& definition = probe.plan.definition;
      auto record = std::find_if(records.begin(), records.end(), [&](const ProbeRecord& at) {
        return at.name == definition.name && at.definition == definition.text;
      });
      if (record == records.end()) {
        record = records.insert(record, {definition.name, definition.text,
                                         static_cast<std::uint32_t>(probe.plan.site_count()),
                                         argument_keys(probe.plan)});
      }
      const auto [covered, paused] = probe.budget.take_times(end);
      record->covered += covered;
      record->paused += paused;
      add_count(health.samples_lost, "hit_ring_full", probe.budget.take_lost());
    }
  }

 private:
  static std::vector<std::string> argument_keys(const ProbePlan& plan) {
    std::vector<std::string> keys;
    for (const ProbePlan::Group& group : plan.groups) {
      for (const Site& site : group.sites) {
        for (const SiteArgument& argument : site.arguments) {
          if (std::find(keys.begin(), keys.end(), argument.key) == keys.end())
            keys.push_back(argument.key);
        }
      }
    }
    return keys;
  }

  HitOutput output_;
  const ProcessFilter* filter_;
  std::atomic<Instant> children_seen_at_{Instant::min()};
  mutable std::mutex mutex_;
  std::deque<Probe> probes_;
  std::vector<std::pair<const ProbePlan*, const ProbePlan::Group*>> groups_;
  std::vector<std::string> notes_;
  std::atomic<bool> ready_{false};
  std::atomic<bool> forked_{false};
};

}  // namespace sideband::detail
