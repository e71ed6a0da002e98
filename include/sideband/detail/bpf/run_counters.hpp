#pragma once

#include <bpf/bpf.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/program_reader.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// The kernel counts each program's runs for as long as the result is held, which adds two clock
/// reads to every run on the host. Needs CAP_SYS_ADMIN.
inline Result<Descriptor> enable_run_counters() {
  return Descriptor::adopt(may_call(SYS_bpf) ? ::bpf_enable_stats(BPF_STATS_RUN_TIME) : -1,
                           "BPF_ENABLE_STATS");
}

inline std::optional<RunCounters> read_run_counters(ProgramId id) {
  const auto fd = open_program(id);
  bpf_prog_info info;
  std::memset(&info, 0, sizeof info);
  if (!fd || !query_program(*fd, info)) return std::nullopt;
  return RunCounters{info.run_cnt, Nanos{info.run_time_ns}};
}

/// Polls the kernel's run counters, which also cover programs that run with interrupts off. Another
/// process may have switched them on, and the only sign of that is that they increase. For one
/// thread.
class RunCounterWatch {
 public:
  explicit RunCounterWatch(bool enabled_by_us) noexcept : enabled_by_us_{enabled_by_us} {}

  /// Whether the counters are known to run.
  [[nodiscard]] bool running() const noexcept { return enabled_by_us_ || seen_running_; }

  /// A program's runs between the last poll and its unloading are missed.
  void poll() {
    const auto ids = ProgramReader::list();
    if (!ids) return;
    std::map<ProgramId, RunCounters> totals;
    for (const ProgramId id : *ids) {
      const auto total = read_run_counters(id);
      if (!total && totals_ && totals_->contains(id)) totals[id] = totals_->at(id);
      if (!total) continue;
      totals[id] = *total;
      if (!totals_) continue;  // The first poll only sets the base.
      const RunCounters before = (*totals_)[id];
      if (total->count <= before.count) continue;
      increases_[id] += {total->count - before.count, std::max(total->time - before.time, Nanos{})};
      seen_running_ = true;
    }
    totals_ = std::move(totals);
  }

  /// The increases since the last call; empty if the counters did not run.
  std::optional<std::map<ProgramId, RunCounters>> take() {
    seen_running_ = !increases_.empty() || read_line("/proc/sys/kernel/bpf_stats_enabled") == "1";
    if (!totals_ || !running()) return std::nullopt;
    return std::exchange(increases_, {});
  }

 private:
  bool enabled_by_us_;
  bool seen_running_ = false;
  std::optional<std::map<ProgramId, RunCounters>> totals_;
  std::map<ProgramId, RunCounters> increases_;
};

}  // namespace sideband::detail
