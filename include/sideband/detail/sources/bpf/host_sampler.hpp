#pragma once

#include <chrono>
#include <string>
#include <utility>

#include "sideband/detail/perf/event.hpp"
#include "sideband/detail/perf/ring_set.hpp"
#include "sideband/detail/perf/task_names.hpp"

namespace sideband::detail {

/// Samples the kernel call chains of all other processes, and never their user state.
///
/// The caller picks out the chains with BPF frames. A BPF filter on the event would be cheaper, but
/// the kernel skips it, and the sample, while a tracing program runs. Idle CPUs are sampled too,
/// since XDP programs run there.
class HostSampler {
 public:
  static Result<HostSampler> open(const SampleClock& clock) {
    constexpr std::size_t kKiB = 1024;
    perf_event_attr attr = clock_event(clock);
    attr.exclude_user = 1;
    const std::size_t wanted =
        clock.period < std::chrono::milliseconds{4} ? 512 * kKiB : 128 * kKiB;
    auto rings = RingSet::open(attr, std::nullopt, {.wanted = wanted, .least = 32 * kKiB});
    if (!rings) return rings.error();
    return HostSampler{std::move(*rings)};
  }

  [[nodiscard]] RingSet& rings() noexcept { return rings_; }

  /// Like `RingSet::drain`, with `visit(record)`, and without our own samples.
  template <class Visit>
  void drain(Instant until, Visit visit) {
    rings_.drain(until, [&](const Record& record, std::size_t /*ring*/) {
      if (record.type != PERF_RECORD_SAMPLE) {
        names_.apply(record);
      } else if (record.origin.process == process_) {
        return;
      }
      visit(record);
    });
  }

  /// Valid until the next call.
  const std::string& process_name(TaskId process) {
    return process == TaskId{} ? name_of_pid_zero_ : names_.name(process);
  }

 private:
  explicit HostSampler(RingSet rings) : rings_{std::move(rings)} {}

  RingSet rings_;
  TaskNames names_;
  TaskId process_ = own_process();
  /// The kernel gives 0 for an idle CPU, and for every task outside our pid namespace.
  std::string name_of_pid_zero_ = in_initial_pid_namespace() ? "[idle]" : "[idle or outside]";
};

}  // namespace sideband::detail
