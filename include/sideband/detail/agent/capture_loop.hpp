#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "sideband/detail/agent/source_set.hpp"
#include "sideband/detail/capture/batch_queue.hpp"
#include "sideband/detail/capture/batch_timer.hpp"
#include "sideband/detail/capture/record_dispatcher.hpp"
#include "sideband/detail/os/cpu_watch.hpp"
#include "sideband/detail/os/poller.hpp"
#include "sideband/detail/process/process_watch.hpp"

namespace sideband::detail {

/// The capture thread's loop: it empties the rings in time, and ends batches.
class CaptureLoop {
 public:
  /// `cpus` and `process` describe the time before the sources were opened.
  CaptureLoop(CaptureContext& context, SourceSet& sources, RecordDispatcher& dispatcher,
              CpuWatch cpus, ProcessWatch process, BatchQueue& queue, CpuMeter& meter)
      : context_{&context},
        set_{&sources},
        sources_{&sources.all()},
        dispatcher_{&dispatcher},
        queue_{&queue},
        meter_{&meter},
        timer_{context.config, context.start},
        flushed_{context.control.last_flushed()},
        process_{process},
        cpus_{std::move(cpus)} {}

  /// Returns after the last batch is queued.
  void run(const Wakeup& wakeup) {
    Poller poller{wakeup, dispatcher_->wakeup_fds()};
    for (;;) {
      sleep(poller);
      process_.check(control());
      const Requests requests = control().requests();
      if (requests.stop) {
        for (const auto& source : *sources_) source->on_stop(*control().stop_deadline({}));
        read_round(requests, /*must_end_batch=*/true);
        return;
      }
      const std::uint32_t asked = tree() != nullptr ? tree()->header().round.asked.load() : 0;
      if (read_round_and_change_rings(requests)) {
        dispatcher_->collect_rings();
        poller = {wakeup, dispatcher_->wakeup_fds()};
      }
      if (tree() != nullptr) tree()->header().round.serve_up_to(asked);
    }
  }

 private:
  static constexpr Nanos kBriefLife = std::chrono::milliseconds{100};
  static constexpr Nanos kCpuCheckInterval = std::chrono::seconds{2};
  static constexpr Nanos kFullQueueRetry = std::chrono::milliseconds{20};
  static constexpr Nanos kSettleTimeout = std::chrono::milliseconds{250};

  [[nodiscard]] Control& control() const noexcept { return context_->control; }
  [[nodiscard]] TreeMemory* tree() const noexcept { return context_->target.options.tree; }

  void sleep(Poller& poller) {
    Nanos limit = std::min(std::min(timer_.due(), set_->due()) - now(), dispatcher_->max_sleep());
    if (needs_checkpoint())
      limit = std::min(limit, std::max(timer_.checkpoint_due() - now(), kFullQueueRetry));
    if (!poller.wait(queue_->full() ? kFullQueueRetry : limit)) {
      return fail(
          {"the application closed the agent's descriptors, which could not be kept apart "
           "because close_range is not available",
           EBADF});
    }
    for (const auto& source : *sources_) {
      if (const Result<void> outcome = source->maintain(); !outcome) return fail(outcome.error());
    }
  }

  /// The last batch says why the agent stopped.
  void fail(const Error& error) {
    control().fail(error);
    for (const std::string& note : control().health().notes) add_note(context_->description, note);
  }

  /// Returns whether any ring has changed.
  bool read_round_and_change_rings(const Requests& requests) {
    context_->target.processes.read_members();
    std::vector<Source*> changing;
    const bool has_new_settings = set_->prepare_change();
    bool must_end_batch = has_new_settings;
    for (const auto& source : *sources_) {
      const Source::Change change = source->prepare_change();
      if (change != Source::Change::none) changing.push_back(source.get());
      must_end_batch = must_end_batch || change == Source::Change::between_batches;
    }
    if (!changing.empty()) dispatcher_->collect_rings();
    const Instant until = read_round(requests, must_end_batch);
    for (Source* source : changing) source->apply_change(until);
    if (has_new_settings) set_->apply_change();
    return add_new_cpus() || !changing.empty() || has_new_settings;
  }

  /// Reads the records up to the present, which it returns, and ends the batch there if it is due.
  Instant read_round(const Requests& requests, bool must_end_batch) {
    const Instant until = now();
    const bool asked = requests.stop || requests.flush != flushed_ || requests.cut != cut_;
    const bool due = asked || until >= timer_.due() || should_flush();
    // While the output thread is behind, the batch grows longer instead.
    const bool ends_batch = must_end_batch || (due && !queue_->full());

    // Whoever asks for a flush expects all samples up to now in it.
    while (!dispatcher_->read_until(until) && (asked || must_end_batch) &&
           now() < until + kSettleTimeout)
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    find_new_cpus(/*thorough=*/ends_batch);
    ends_batch ? end_batch(until, requests) : checkpoint_if_due(until);
    context_->target.release_unloaded(until);
    return until;
  }

  [[nodiscard]] bool should_flush() const {
    for (const BatchBuilder& batch : context_->batches()) {
      if (batch.should_flush()) return true;
    }
    return std::any_of(sources_->begin(), sources_->end(),
                       [](const auto& source) { return source->should_flush(); });
  }

  /// Perf events exist only for the CPUs that were online, and those for a whole CPU end when it
  /// goes offline.
  void find_new_cpus(bool thorough) {
    Instant& due = thorough ? thorough_cpu_check_ : cpu_check_;
    if (!context_->has_cpu_rings || now() < due) return;
    due = now() + kCpuCheckInterval;
    for (const Cpu cpu : cpus_.arrivals(thorough || context_->description.arrangement == "cpus")) {
      add_count(context_->main_batch().health().gaps, "cpus_late", 1);
      new_cpus_.push_back(cpu);
    }
  }

  /// Returns whether there were any.
  bool add_new_cpus() {
    if (new_cpus_.empty()) return false;
    for (const Cpu cpu : std::exchange(new_cpus_, {})) {
      for (const auto& source : *sources_) {
        const Result<void> added = source->add_cpu(cpu);
        if (added || added.error().code == ENODEV) continue;  // It has gone offline again.
        context_->note(
            concat("a CPU that came online is not fully sampled: ", added.error().message));
      }
    }
    return true;
  }

  void end_batch(Instant end, const Requests& requests) {
    for (const auto& source : *sources_) source->end_batch(end);
    add_count(context_->main_batch().health().gaps, "label_changes_lost",
              context_->target.labels.take_lost());
    context_->target.jit.end_batch(context_->main_batch().batch(), requests.stop);
    if (requests.process_is_ending && has_nothing_to_tell(end)) return;

    const FlushTicket flush = requests.flush;
    auto interval = std::make_unique<CapturedInterval>();
    interval->span = timer_.end_batch(end);
    if (std::exchange(flushed_, flush) != flush) interval->flush = flush;
    interval->cut = cut_ = requests.cut;
    for (BatchBuilder& builder : context_->batches()) interval->batches.push_back(builder.take());
    hand_over(std::move(interval));
  }

  /// A script may run thousands of brief commands. Those without a sample of their own leave no
  /// file and wait for no server, unless they have used so much CPU time that samples are missing.
  [[nodiscard]] bool has_nothing_to_tell(Instant end) const {
    const auto is_agents = [](const SampleLog::Stack& stack) {
      return is_agent_thread_name(stack.owner.name());
    };
    const auto is_blank = [&](BatchBuilder& builder) {
      const CapturedBatch& batch = builder.batch();
      return batch.probes.empty() && batch.health.samples_lost.empty() &&
             batch.health.unsampled.empty() &&
             std::all_of(batch.samples.stacks().begin(), batch.samples.stacks().end(), is_agents);
    };
    return !has_handed_over_ && end < context_->start + kBriefLife &&
           ProcessCpu::read().total() < 2 * context_->clock.period &&
           std::all_of(context_->batches().begin(), context_->batches().end(), is_blank);
  }

  [[nodiscard]] bool needs_checkpoint() const {
    const auto& batches = context_->batches();
    return std::any_of(batches.begin(), batches.end(),
                       [](const BatchBuilder& batch) { return batch.needs_checkpoint(); });
  }

  /// An idle process takes none. Nor may one take a batch's place in the queue.
  void checkpoint_if_due(Instant time) {
    if (!context_->takes_checkpoints || time < timer_.checkpoint_due() || !queue_->empty()) return;
    for (const auto& source : *sources_) source->checkpoint(time);
    if (!needs_checkpoint()) return;
    auto interval = std::make_unique<CapturedInterval>();
    interval->span = timer_.checkpoint(time);
    interval->is_checkpoint = true;
    for (BatchBuilder& builder : context_->batches()) {
      if (builder.batch().kind->aggregation == Aggregation::sum)
        interval->batches.push_back(builder.take_checkpoint());
    }
    hand_over(std::move(interval));
  }

  void hand_over(std::unique_ptr<CapturedInterval> interval) {
    for (CapturedBatch& batch : interval->batches) accumulate(batch.health, context_->description);
    has_handed_over_ = true;
    meter_->update();
    queue_->push(std::move(interval));
    control().wake_output();
  }

  CaptureContext* context_;
  SourceSet* set_;
  const Sources* sources_;
  RecordDispatcher* dispatcher_;
  BatchQueue* queue_;
  CpuMeter* meter_;
  BatchTimer timer_;
  FlushTicket flushed_;
  CutTicket cut_{};
  bool has_handed_over_ = false;
  ProcessWatch process_;
  CpuWatch cpus_;
  Instant cpu_check_;
  Instant thorough_cpu_check_;
  std::vector<Cpu> new_cpus_;
};

}  // namespace sideband::detail
