#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/program_cache.hpp"
#include "sideband/detail/bpf/run_counters.hpp"
#include "sideband/detail/format/model.hpp"

namespace sideband::detail {

/// Decides which programs a batch lists besides the sampled ones: those that were loaded, unloaded
/// or counted during it. Every ten minutes it lists all, since older files may have been deleted.
/// For the capture thread.
class ProgramTracker {
 public:
  /// `counters_enabled` says that this agent has switched the kernel's counters on.
  ProgramTracker(ProgramCache& cache, bool counters_enabled) noexcept
      : cache_{&cache}, counters_enabled_{counters_enabled} {}

  /// The kernel's counters are followed by whoever enabled them, and by the host's sampler.
  void set_host_role(bool held) {
    if (!held && !counters_enabled_) return counters_.reset();
    if (counters_) return;
    counters_.emplace(counters_enabled_).poll();
    polled_ = now();
  }

  /// Forgets the programs that were unloaded before `settled`, and keeps a record of each.
  void advance(Instant settled) {
    for (const ProgramLife& life : cache_->forget_before(settled)) {
      if (unloads_listed_.erase(life.program->info.id) == 0) list(life);
      loads_listed_.erase(life.program->info.id);
    }
    if (counters_ && counters_->running() && now() >= polled_ + kPollInterval) poll();
  }

  [[nodiscard]] bool should_flush() const noexcept { return records_.size() >= kMaxRecords / 2; }

  std::vector<ProgramRecord> end_batch(Health& health) {
    if (counters_) poll();
    auto increases = counters_ ? counters_->take() : std::nullopt;
    health.bpf_counters = increases.has_value();
    const bool list_all = now() >= next_full_list_;
    if (list_all) next_full_list_ = now() + kFullListInterval;

    for (const ProgramLife& life : cache_->lives()) {
      const ProgramId id = life.program->info.id;
      const bool came = loads_listed_.insert(id).second;
      const bool went = life.unloaded != Instant::max() && unloads_listed_.insert(id).second;
      if (came || went || list_all || (increases && increases->contains(id))) list(life);
    }
    for (auto& [id, record] : records_) {
      if (increases && increases->contains(id)) record.counters = increases->at(id);
    }
    add_count(health.gaps, "programs_unlisted", std::exchange(unlisted_, 0));
    std::vector<ProgramRecord> records;
    for (auto& [id, record] : std::exchange(records_, {})) records.push_back(std::move(record));
    return records;
  }

 private:
  static constexpr std::size_t kMaxRecords = 8192;
  static constexpr Nanos kPollInterval = std::chrono::milliseconds{500};
  static constexpr Nanos kFullListInterval = std::chrono::minutes{10};

  void poll() {
    counters_->poll();
    polled_ = now();
  }

  void list(const ProgramLife& life) {
    if (records_.size() >= kMaxRecords) {
      ++unlisted_;
      return;
    }
    ProgramRecord& record = records_[life.program->info.id];
    record.info = life.program->info;
    record.loader = life.loader;
    if (life.unloaded != Instant::max()) record.unload_time = to_boot_time(life.unloaded);
  }

  ProgramCache* cache_;
  bool counters_enabled_;
  std::optional<RunCounterWatch> counters_;
  Instant polled_;
  Instant next_full_list_;
  std::set<ProgramId> loads_listed_;
  std::set<ProgramId> unloads_listed_;
  std::map<ProgramId, ProgramRecord> records_;
  std::uint64_t unlisted_ = 0;
};

}  // namespace sideband::detail
