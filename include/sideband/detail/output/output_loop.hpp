#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/batch_queue.hpp"
#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/output/batch_assembler.hpp"
#include "sideband/detail/output/identity.hpp"
#include "sideband/detail/output/loss_log.hpp"
#include "sideband/detail/output/sink.hpp"

namespace sideband::detail {

/// The numbered batches of one instance. It outlasts a restart, and its sinks then stay open.
struct BatchSeries {
  TaskId target = own_process();
  std::optional<Identity> identity = {};
  std::uint64_t sequence = 0;
  bool sinks_are_open = false;
};

/// The output thread's loop: it names and encodes batches, and gives them to the sinks. Create it
/// on that thread.
class OutputLoop {
 public:
  OutputLoop(Control& control, const Sinks& sinks, Symbolizer symbolizer, FrameWriter frames,
             BatchSeries& series)
      : control_{&control},
        sinks_{&sinks},
        meter_{control},
        series_{&series},
        identity_{series.identity
                      ? *series.identity
                      : series.identity.emplace(read_identity(control.config(), series.target))},
        symbolizer_{std::move(symbolizer)},
        encoder_{std::move(frames)} {}
  OutputLoop(const OutputLoop&) = delete;
  OutputLoop& operator=(const OutputLoop&) = delete;
  ~OutputLoop() {
    if (control_->restarts()) return;
    for (const auto& sink : *sinks_) sink->close();
  }

  void add_task(std::unique_ptr<OutputTask> task) { tasks_.push_back(std::move(task)); }

  Result<void> open_sinks(DescriptorTable table, const TreeMemory* tree = nullptr) {
    if (std::exchange(series_->sinks_are_open, true)) return {};
    SinkContext context{*control_, table, identity_.writer(), tree};
    for (const auto& sink : *sinks_) {
      if (auto opened = sink->open(context); !opened) return opened;
    }
    return {};
  }

  /// Returns once the queue is closed and empty.
  ///
  /// It also wakes the capture thread for the application's requests. That takes a descriptor,
  /// which the application's threads do not have in their table.
  void run(BatchQueue& queue, const Wakeup& capture) {
    Requests forwarded;
    for (;;) {
      const Requests requests = control_->requests();
      if (std::exchange(forwarded, requests) != requests) capture.signal();
      const std::optional<Instant> deadline = run_tasks();
      const bool closed = queue.closed();
      if (const auto interval = queue.pop()) {
        interval->is_checkpoint ? save_checkpoint(*interval) : deliver(*interval);
      } else if (closed) {
        return;
      } else {
        control_->await_output_wakeup(deadline);
      }
    }
  }

 private:
  /// Returns when the first of them must run again.
  std::optional<Instant> run_tasks() {
    std::optional<Instant> first;
    for (const auto& task : tasks_) {
      const std::optional<Instant> next = task->run();
      if (next && (!first || *next < *first)) first = next;
    }
    return first;
  }

  void deliver(CapturedInterval& interval) {
    const auto flush =
        interval.flush ? std::make_shared<PendingFlush>(*control_, *interval.flush) : nullptr;
    Result<void> outcome;
    for (CapturedBatch& waiting : interval.batches) {
      CapturedBatch batch = std::move(waiting);  // Its memory is free before the next is encoded.
      const auto encoded = encode_batch(batch, interval.span);
      if (encoded) {
        write(*encoded, batch.health, flush);
      } else {
        outcome = encoded.error();
      }
    }
    for (const auto& sink : *sinks_) sink->end_interval(interval.cut);
    if (flush) flush->finish_work(outcome);
  }

  /// Its counters are left for the batch itself to take.
  void save_checkpoint(CapturedInterval& interval) {
    meter_.update();
    std::uint64_t sequence = series_->sequence;
    for (CapturedBatch& captured : interval.batches) {
      AssembledBatch batch = assemble(captured, interval.span, sequence++);
      Health& health = batch.profile.extension->health = captured.health;
      health.io = sinks_->front()->io_name();
      if (captured.kind->id == kMainKind) health.agent_cpu = control_->agent_cpu();
      const auto encoded = encoder_.encode_batch(std::move(batch), symbolizer_, Compression::fast);
      if (!encoded) continue;
      for (const auto& sink : *sinks_) sink->checkpoint(encoded->stored);
    }
  }

  void write(const EncodedBatch& batch, const Health& health,
             const std::shared_ptr<PendingFlush>& flush) {
    for (const auto& sink : *sinks_) {
      Sink::Done done;
      if (flush) {
        flush->add_work();
        done = [flush](const Result<void>& outcome) { flush->finish_work(outcome); };
      }
      sink->write(batch, health, std::move(done));
    }
  }

  /// Adds what the agent has cost, lost and uploaded since the last main batch.
  void complete_main_health(Health& health) {
    SampleLoss lost = std::exchange(not_encoded_, {});
    for (const auto& sink : *sinks_) lost += sink->take_lost();
    add_count(health.samples_lost, "write_failed", lost.samples);
    meter_.update();
    health.agent_cpu = control_->take_agent_cpu();
    control_->add_health(health);

    // The sum in `Agent::health` has these already, so only the stored batch gets them.
    add_count(health.samples_lost, "write_failed", lost.earlier);
    for (const auto& sink : *sinks_) sink->report(health);
  }

  void complete_health(CapturedBatch& batch) {
    Health& health = batch.health;
    if (symbolizer_.take_skipped()) add_count(health.gaps, "names_skipped", 1);
    add_count(health.gaps, "lines_skipped", symbolizer_.take_lines_skipped());
    health.io = sinks_->front()->io_name();
    if (control_->config().dir.empty()) losses_.note(health, control_->log());
    if (batch.kind->id == kMainKind) return complete_main_health(health);

    // `Agent::health` counts the samples of the main kind alone, but the losses of all.
    Health losses = health;
    losses.samples = 0;
    losses.stacks_cut.clear();
    control_->add_health(losses);
  }

  /// The result lacks only its health.
  AssembledBatch assemble(CapturedBatch& captured, const TimeSpan& span, std::uint64_t sequence) {
    for (const auto& task : tasks_) task->complete(captured);
    AssembledBatch batch =
        BatchAssembler::assemble(captured, span, identity_.process.labels, symbolizer_);
    batch.add_programs(std::move(captured.programs));

    Extension& extension = *batch.profile.extension;
    extension.boot_id = identity_.boot_id;
    extension.instance = identity_.instance;
    extension.sequence = sequence;
    extension.host = identity_.host;
    extension.process = identity_.process;
    extension.probes = std::move(captured.probes);
    extension.memory = std::move(captured.memory);
    return batch;
  }

  Result<EncodedBatch> encode_batch(CapturedBatch& captured, const TimeSpan& span) {
    symbolizer_.trim_caches();
    AssembledBatch batch = assemble(captured, span, series_->sequence++);
    for (const auto& task : tasks_) task->end_batch(captured.health);
    complete_health(captured);
    batch.profile.extension->health = captured.health;

    auto encoded = encoder_.encode_batch(std::move(batch), symbolizer_);
    if (!encoded) {
      not_encoded_ += SampleLoss::of(captured.health);
      control_->log().write(LogLevel::warn, concat("dropped a batch: ", encoded.error().message));
      return encoded;
    }
    control_->log().write(
        LogLevel::debug,
        concat("batch of ", std::to_string(encoded->if_dropped.samples), " samples in ",
               std::to_string(encoded->stored.frame.size()), " bytes"));
    return encoded;
  }

  Control* control_;
  const Sinks* sinks_;
  CpuMeter meter_;
  BatchSeries* series_;
  Identity identity_;
  Symbolizer symbolizer_;
  BatchEncoder encoder_;
  std::vector<std::unique_ptr<OutputTask>> tasks_;
  SampleLoss not_encoded_;
  LossLog losses_;
};

}  // namespace sideband::detail
