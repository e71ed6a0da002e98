#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/os/version.hpp"

namespace sideband::inline v0_3_0 {

/// How often something went wrong for one reason. docs/troubleshooting.md lists the reasons.
struct ReasonCount {
  std::string reason;
  std::uint64_t count = 0;
};

/// CPU time of one process that has no samples. docs/troubleshooting.md lists the reasons.
struct UnsampledCpu {
  std::string reason;
  std::string process;    ///< Its name.
  std::uint32_t pid = 0;  ///< 0 if there were several of that name.
  std::chrono::nanoseconds cpu{};
};

/// What became of uploads. A batch tells what happened since the one before it.
struct UploadHealth {
  std::uint64_t delivered = 0;         ///< Batches.
  std::uint64_t failed_tries = 0;      ///< Requests that had to be repeated, or will be.
  std::vector<ReasonCount> dropped{};  ///< Batches that did not arrive whole, and never will.
};

/// How far a profile can be trusted. Each batch carries its own; `Agent::health()` sums them.
struct Health {
  std::string sampler;  ///< "perf" or "timer".
  std::string event;    ///< "cpu-clock" or "cycles".
  std::string io;       ///< "uring" or "plain".
  std::string bpf;      ///< What is really tracked: "host", "self" or "off".
  bool kernel_sampled = false;

  std::uint32_t rate_asked = 0;  ///< Samples per CPU second.
  double rate_achieved = 0;      ///< Per CPU second that the sampler was allowed to see.

  std::uint64_t samples = 0;       ///< Of this process and its forked children.
  std::uint64_t host_samples = 0;  ///< Of other processes, inside BPF programs.
  std::vector<ReasonCount> samples_lost;
  std::vector<ReasonCount> stacks_cut;
  /// What else the profile may be missing, such as threads or programs.
  std::vector<ReasonCount> gaps;

  std::chrono::nanoseconds sampled_cpu{};         ///< What `samples` stand for.
  std::chrono::nanoseconds process_user_cpu{};    ///< As the kernel has charged it to them.
  std::chrono::nanoseconds process_system_cpu{};  ///< Likewise.
  std::chrono::nanoseconds agent_cpu{};           ///< The agent's threads, part of the above.

  /// What the agent could not do, why, and the remedy.
  std::vector<std::string> notes;

  /// The agent that samples the host's BPF programs, which may be this one; empty if unknown.
  std::string host_sampler;
  /// Whether the kernel's run counters for BPF programs were recorded.
  bool bpf_counters = false;

  UploadHealth uploads;

  std::string arrangement;  ///< Of perf events: "threads", or "cpus" if any were on those.

  /// The large parts of the difference between the processes' CPU time and `sampled_cpu`.
  std::vector<UnsampledCpu> unsampled;
};

namespace detail {

/// Bounds the lists in a `Health`, which may come from a file.
inline constexpr std::size_t kMaxHealthEntries = 64;

/// For amounts that are not negative.
inline std::int64_t saturating_sum(std::int64_t left, std::int64_t right) noexcept {
  return left > INT64_MAX - right ? INT64_MAX : left + right;
}

inline void add_time(std::chrono::nanoseconds& sum, std::chrono::nanoseconds more) noexcept {
  sum = std::chrono::nanoseconds{saturating_sum(sum.count(), more.count())};
}

inline void add_count(std::vector<ReasonCount>& counts, std::string_view reason,
                      std::uint64_t count) {
  if (count == 0) return;
  for (ReasonCount& entry : counts) {
    if (entry.reason != reason) continue;
    entry.count += count;
    return;
  }
  if (counts.size() < kMaxHealthEntries) {
    counts.push_back({std::string{reason}, count});
  } else {
    counts.back() = {"other", counts.back().count + count};
  }
}

inline std::uint64_t total(const std::vector<ReasonCount>& counts) noexcept {
  std::uint64_t sum = 0;
  for (const ReasonCount& entry : counts) sum += entry.count;
  return sum;
}

inline void add_note(Health& health, const std::string& note) {
  const bool known =
      std::find(health.notes.begin(), health.notes.end(), note) != health.notes.end();
  if (!known && health.notes.size() < kMaxHealthEntries) health.notes.push_back(note);
}

inline void add_unsampled(std::vector<UnsampledCpu>& known, const UnsampledCpu& more) {
  for (UnsampledCpu& entry : known) {
    if (entry.reason != more.reason || entry.process != more.process) continue;
    if (entry.pid != more.pid) entry.pid = 0;
    return add_time(entry.cpu, more.cpu);
  }
  if (known.size() < kMaxHealthEntries) known.push_back(more);
}

/// The CPU time in which the sampler could have taken samples.
inline std::chrono::nanoseconds visible_cpu(const Health& health) noexcept {
  std::chrono::nanoseconds cpu = health.process_user_cpu;
  // Timers count time in the kernel too, as its caller's.
  if (health.kernel_sampled || health.sampler == "timer") add_time(cpu, health.process_system_cpu);
  return cpu;
}

inline double rate_over(std::uint64_t samples, std::chrono::nanoseconds cpu) noexcept {
  if (cpu.count() <= 0) return 0;
  return static_cast<double>(samples) / std::chrono::duration<double>{cpu}.count();
}

inline void accumulate(UploadHealth& sum, const UploadHealth& later) {
  sum.delivered += later.delivered;
  sum.failed_tries += later.failed_tries;
  for (const auto& drop : later.dropped) add_count(sum.dropped, drop.reason, drop.count);
}

/// Adds the counters of `later` to `sum`, and takes over its description of the sampler.
inline void accumulate(Health& sum, const Health& later) {
  sum.sampler = later.sampler;
  sum.event = later.event;
  sum.io = later.io;
  if (sum.arrangement != "cpus") sum.arrangement = later.arrangement;
  sum.bpf = later.bpf;
  sum.host_sampler = later.host_sampler;
  sum.bpf_counters = sum.bpf_counters || later.bpf_counters;
  sum.kernel_sampled = later.kernel_sampled;
  sum.rate_asked = later.rate_asked;
  sum.samples += later.samples;
  sum.host_samples += later.host_samples;
  for (const auto& lost : later.samples_lost) add_count(sum.samples_lost, lost.reason, lost.count);
  for (const auto& cut : later.stacks_cut) add_count(sum.stacks_cut, cut.reason, cut.count);
  for (const auto& gap : later.gaps) add_count(sum.gaps, gap.reason, gap.count);
  for (const auto& gap : later.unsampled) add_unsampled(sum.unsampled, gap);
  add_time(sum.sampled_cpu, later.sampled_cpu);
  add_time(sum.process_user_cpu, later.process_user_cpu);
  add_time(sum.process_system_cpu, later.process_system_cpu);
  add_time(sum.agent_cpu, later.agent_cpu);
  accumulate(sum.uploads, later.uploads);
  sum.rate_achieved = rate_over(sum.samples, visible_cpu(sum));
  for (const std::string& note : later.notes) add_note(sum, note);
}

}  // namespace detail
}  // namespace sideband::inline v0_3_0
