#pragma once

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/perf/event.hpp"
#include "sideband/detail/perf/ring_set.hpp"
#include "sideband/detail/perf/task_names.hpp"

namespace sideband::detail {

/// Samples the kernel call chains of all processes, and never their user state.
///
/// The caller picks out the chains with BPF frames. A BPF filter on the event would be cheaper, but
/// the kernel skips it, and the sample, while a tracing program runs. Idle CPUs are sampled too,
/// since XDP programs run there, but isolated ones are left in peace.
class HostSampler {
 public:
  static Result<HostSampler> open(const SampleClock& clock) {
    constexpr std::size_t kKiB = 1024;
    perf_event_attr attr = clock_event(clock);
    attr.exclude_user = 1;
    const std::size_t wanted =
        clock.period < std::chrono::milliseconds{4} ? 512 * kKiB : 128 * kKiB;
    std::vector<Cpu> cpus = online_cpus();
    const std::vector<Cpu> isolated = isolated_cpus();
    if (isolated.size() < cpus.size())
      std::erase_if(cpus, [&](Cpu cpu) { return has_cpu(isolated, cpu); });
    auto rings = RingSet::open(attr, std::nullopt, RingSize::small(wanted), cpus);
    if (!rings) return rings.error();
    rings->close_events();
    return HostSampler{std::move(*rings), clock.period};
  }

  [[nodiscard]] RingSet& rings() noexcept { return rings_; }
  [[nodiscard]] Nanos period() const noexcept { return period_; }

  Result<void> add_cpu(Cpu cpu) {
    auto added = has_cpu(isolated_cpus(), cpu) ? Result<void>{} : rings_.renew(cpu);
    rings_.close_events();
    return added;
  }

  /// Like `RingSet::drain`, with `visit(record)`.
  template <class Visit>
  void drain(Instant until, Visit visit) {
    rings_.drain(until, [&](const Record& record, std::size_t /*ring*/) {
      if (record.type != PERF_RECORD_SAMPLE) names_.apply(record);
      visit(record);
    });
  }

  /// Valid until the next call.
  const std::string& process_name(TaskId process) {
    return process == TaskId{} ? name_of_pid_zero_ : names_.name(process);
  }

 private:
  HostSampler(RingSet rings, Nanos period) : rings_{std::move(rings)}, period_{period} {}

  RingSet rings_;
  Nanos period_;
  TaskNames names_;
  /// The kernel gives 0 for an idle CPU, and for every task outside our pid namespace.
  std::string name_of_pid_zero_ = in_initial_pid_namespace() ? "[idle]" : "[idle or outside]";
};

}  // namespace sideband::detail
