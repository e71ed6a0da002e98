#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/hints.hpp"
#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/sources/probe/probe_aggregator.hpp"
#include "sideband/detail/sources/probe/probe_loop.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Records the calls of the functions that the user has named. A thread of its own attaches the
/// probes, and keeps them within their budgets.
class ProbeSource final : public Source {
 public:
  /// The `definitions` outlive the source.
  static Result<std::unique_ptr<Source>> open(CaptureContext& context,
                                              const ProbeDefinitions& definitions) {
    auto output = context.target.processes.mappings().are_recorded
                      ? HitOutput::open(arch::kPerfRegisterMask, context.config.stack_size)
                      : Error{"they need perf events", context.may_sample_kernel ? 0 : EPERM};
    const auto filter = output ? context.target.processes.filter() : output.error();
    if (!filter) {
      context.note(concat("no probe is attached: ", why_no_probes(filter.error())));
      return std::unique_ptr<Source>{};
    }
    context.needs_priority = true;  // Hits come in bursts.
    auto source = std::make_unique<ProbeSource>(context, std::move(*output), **filter);
    auto thread = Thread::start(
        "sideband-probe",
        [&control = context.control, &probes = source->probes_, &definitions] {
          run_guarded(control, [&] { return run_probe_loop(control, probes, definitions); });
        },
        {.stack_kib = 1024, .heap_kib = 4096});
    if (!thread) return thread.error();
    source->thread_ = std::move(*thread);
    return std::unique_ptr<Source>{std::move(source)};
  }

  ProbeSource(CaptureContext& context, HitOutput output, const ProcessFilter& filter)
      : context_{&context},
        batch_{&context.add_batch(BatchKind::probe)},
        probes_{std::move(output), filter},
        hits_{*batch_, probes_, context.target} {
    look_for_children();
  }
  ProbeSource(const ProbeSource&) = delete;
  ProbeSource& operator=(const ProbeSource&) = delete;
  /// The thread ends when the agent is asked to stop.
  ~ProbeSource() override {
    context_->control.wind_down();
    ForkGate::wake_probe_thread();
  }

  /// Probes should see the application's first calls.
  [[nodiscard]] bool is_ready() const override { return probes_.ready(); }

  void add_rings(std::vector<RingSet*>& rings) override { probes_.output().add_rings(rings); }

  Result<void> maintain() override {
    for (const std::string& note : probes_.take_notes()) context_->note(note);
    return {};
  }

  /// The probes' programs count the hits that no ring had room for.
  bool accepts(const RingRecord& next) override { return next.record.type == PERF_RECORD_SAMPLE; }
  void on_record(const RingRecord& next) override {
    hits_.add(next.record, next.rings, *next.process);
  }

  void after_records(Instant /*until*/) override { look_for_children(); }

  /// Detaching takes long, and can go on beside the last batch.
  void on_stop(Instant /*asked_at*/) override { ForkGate::wake_probe_thread(); }

  void on_task_event(const TaskEvent& event) override {
    if (event.type == TaskEvent::Type::process_forked) probes_.note_fork();
  }

  void checkpoint(Instant time) override { end_batch(time); }
  void end_batch(Instant end) override {
    probes_.update_records(end, batch_->batch().probes, batch_->health());
  }

  Result<void> add_cpu(Cpu cpu) override { return probes_.output().add_cpu(cpu); }

 private:
  void look_for_children() {
    for (const auto& [id, process] : context_->target.processes.all()) {
      if (id != context_->target.options.root && process.member != nullptr &&
          process.is_profiled_at(now()))
        return probes_.note_children();
    }
  }

  CaptureContext* context_;
  BatchBuilder* batch_;
  ProbeSet probes_;
  ProbeAggregator hits_;
  Thread thread_;
};

/// It reads the files of definitions now, before the application can change its working folder.
inline SourceFactory probe_source(const Config& config) {
  if (config.probes.empty()) return {};
  return {0, [definitions = read_definitions(config.probes)](CaptureContext& context) {
            return ProbeSource::open(context, definitions);
          }};
}

}  // namespace sideband::detail
