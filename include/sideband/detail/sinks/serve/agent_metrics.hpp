#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/core/control.hpp"
#include "sideband/detail/format/model.hpp"
#include "sideband/detail/http/metrics_text.hpp"

namespace sideband::detail {

/// What `/metrics` serves. For one thread.
class AgentMetrics {
 public:
  explicit AgentMetrics(const Control& control) noexcept : control_{&control} {}

  /// Adds each sample of CPU time to its innermost BPF program.
  void add(const Profile& batch) {
    const Extension& extension = *batch.extension;
    std::map<MappingId, std::string_view> names;
    for (const ProgramRecord& program : extension.programs) {
      if (program.mapping != MappingId{}) names[program.mapping] = program.info.name;
    }
    for (const Sample& sample : batch.samples) {
      for (const LocationId id : sample.locations) {
        const auto found = names.find(batch.at(id).mapping);
        if (found == names.end()) continue;
        const std::string name = found->second.empty() ? "[unnamed]" : printable(found->second);
        const bool has_room = programs_.size() < kMaxPrograms || programs_.contains(name);
        add_time(programs_[has_room ? name : "[other]"], Nanos{sample.values.back()});
        break;
      }
    }
  }

  void end_interval(WallTime end) noexcept { last_batch_ = end; }

  [[nodiscard]] HttpResponse response() const {
    const Health health = control_->health();
    MetricsText text;
    add_settings(text, health);
    add_coverage(text, health);
    if (!control_->config().url.empty()) add_uploads(text, health.uploads);
    text.metric("sideband_bpf_program_cpu_seconds_total",
                "Sampled CPU time in BPF programs, by their names.");
    for (const auto& [name, time] : programs_) text.value(time, {{"program", name}});
    return text.response();
  }

 private:
  static constexpr std::size_t kMaxPrograms = 256;

  /// A series that begins at 0 shows its first increase too, so the `usual` one always exists.
  static void add_reasons(MetricsText& text, const std::vector<ReasonCount>& counts,
                          const std::string& usual) {
    std::map<std::string, std::uint64_t> sorted{{usual, 0}};
    for (const auto& [reason, count] : counts) sorted[reason] = count;
    for (const auto& [reason, count] : sorted) text.value(count, {{"reason", reason}});
  }

  void add_settings(MetricsText& text, const Health& health) const {
    const LiveSettings settings = control_->settings();
    text.metric("sideband_info", "The agent's release, and how it samples.")
        .value(1, {{"service", control_->config().service},
                   {"version", kVersion},
                   {"sampler", health.sampler},
                   {"bpf", health.bpf}});
    text.metric("sideband_sample_rate_hertz", "Samples asked for in each second of CPU time.")
        .value(settings.hz);
    text.metric("sideband_kind_enabled", "Whether a kind of profile is on.");
    for (const auto& [kind, is_on] : {std::pair{"off_cpu", settings.off_cpu},
                                      {"heap", settings.heap != 0},
                                      {"locks", settings.locks}})
      text.value(is_on ? 1U : 0U, {{"kind", kind}});
    text.metric("sideband_last_batch_timestamp_seconds",
                "When the last batch ended, which the counters include.")
        .value(last_batch_.time_since_epoch());
  }

  static void add_coverage(MetricsText& text, const Health& health) {
    text.metric("sideband_process_cpu_seconds_total",
                "CPU time that the kernel has charged to the service's processes.")
        .value(health.process_user_cpu + health.process_system_cpu);
    text.metric("sideband_sampled_cpu_seconds_total", "The part of that which samples stand for.")
        .value(health.sampled_cpu);
    text.metric("sideband_agent_cpu_seconds_total",
                "The part of that which the agent's threads have used.")
        .value(health.agent_cpu);
    std::map<std::string, Nanos> unsampled;
    for (const UnsampledCpu& gap : health.unsampled) add_time(unsampled[gap.reason], gap.cpu);
    text.metric("sideband_unsampled_cpu_seconds_total", "Large gaps in the samples.");
    for (const auto& [reason, time] : unsampled) text.value(time, {{"reason", reason}});
    text.metric("sideband_samples_total", "Samples of CPU time.");
    text.value(health.samples, {{"scope", key::kSelf}});
    text.value(health.host_samples, {{"scope", key::kHost}});
    text.metric("sideband_stacks_whole_total",
                "The service's samples whose stacks reach their root.")
        .value(health.samples - std::min(total(health.stacks_cut), health.samples));
    add_reasons(text.metric("sideband_stacks_cut_total", "Those that do not."), health.stacks_cut,
                "stack_size");
    add_reasons(text.metric("sideband_samples_lost_total", "Samples of any kind that were lost."),
                health.samples_lost, "ring_full");
    add_reasons(text.metric("sideband_gaps_total", "What else the profile may be missing."),
                health.gaps, "throttled");
  }

  void add_uploads(MetricsText& text, const UploadHealth& uploads) const {
    const UploadBacklog backlog = control_->backlog();
    text.metric("sideband_batches_delivered_total", "Batches that were uploaded.")
        .value(uploads.delivered);
    text.metric("sideband_upload_failures_total", "Requests that had to be repeated.")
        .value(uploads.failed_tries);
    add_reasons(
        text.metric("sideband_batches_dropped_total", "Batches that will never arrive whole."),
        uploads.dropped, "refused");
    text.metric("sideband_last_delivery_timestamp_seconds",
                "When the server last took a request; 0 if it never has.")
        .value(backlog.delivered_at.value_or(WallTime{}).time_since_epoch());
    text.metric("sideband_spool_batches", "Batches that wait for their upload.")
        .value(backlog.batches);
    text.metric("sideband_spool_bytes", "The size of those that this process has made.")
        .value(backlog.bytes);
    text.metric("sideband_spool_age_seconds", "For how long the oldest of those has waited.")
        .value(backlog.oldest ? now() - *backlog.oldest : Nanos{});
  }

  const Control* control_;
  std::map<std::string, Nanos> programs_;
  WallTime last_batch_ = wall_now();
};

}  // namespace sideband::detail
