#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/capture/batch_queue.hpp"
#include "sideband/detail/capture/record_dispatcher.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/os/poller.hpp"
#include "sideband/detail/os/random.hpp"
#include "sideband/detail/process/privilege_mirror.hpp"
#include "sideband/detail/sources/bpf/program_tracker.hpp"
#include "sideband/detail/sources/cpu/per_cpu_switcher.hpp"

namespace sideband::detail {

/// The capture thread's loop: it empties the rings in time, and ends batches.
class Capture {
 public:
  Capture(Control& control, Sources& sources, Collector& collector, BatchQueue& queue)
      : control_{&control},
        sources_{&sources},
        collector_{&collector},
        queue_{&queue},
        meter_{control},
        batch_start_{sources.start},
        length_{control.parent() ? std::min<Nanos>(kFirstInChild, control.config().interval)
                                 : control.config().interval},
        batch_due_{sources.start + jittered(length_)},
        cpu_at_start_{sources.cpu_at_start},
        rescanned_{sources.start},
        arranger_{control, sources, collector} {
    if (!sources.side_band) return;
    ledger_.emplace(sources.side_band->cache(), static_cast<bool>(sources.run_counters));
    ledger_->set_host_role(sources.host.has_value());
  }

  /// Returns after the last batch is queued.
  void run(const Wakeup& wakeup, const Wakeup& side_band) {
    Poller poller{wakeup, ring_fds()};
    for (bool last = false; !last;) {
      const Nanos left = batch_due_ - now();
      if (!poller.wait(queue_->full() ? kRetry : std::min(left, collector_->patience()))) {
        fail(
            {"the host closed the agent's descriptors, which could not be kept apart "
             "because close_range is not available",
             EBADF});
      } else if (const auto able = collector_->look_after_threads(); !able) {
        fail(able.error());
      }
      follow_privileges();
      stop_if_orphaned();
      const Requests requests = control_->requests();
      last = requests.stop;
      if (last) collector_->note_stop(*control_->stop_deadline({}));
      // A batch stands for the host in all of its time or in none.
      const bool switching = !last && role_changed();
      turn(requests, switching);
      if (switching) {
        sources_->sample_host(!sources_->host);
        ledger_->set_host_role(sources_->host.has_value());
      }
      const bool more_cpus = !last && follow_cpus();
      if (more_cpus) side_band.signal();
      if ((!last && arranger_.move_to_whole_cpus()) || switching || more_cpus)
        poller = {wakeup, ring_fds()};
    }
  }

 private:
  /// Children often end with `_exit`, which loses the batch in progress. So their batches start
  /// this short, and double.
  static constexpr Nanos kFirstInChild = std::chrono::milliseconds{250};
  static constexpr Nanos kCheckInterval = std::chrono::milliseconds{250};
  static constexpr Nanos kCpuCheckInterval = std::chrono::seconds{2};
  static constexpr Nanos kRetry = std::chrono::milliseconds{20};
  static constexpr Nanos kSideBandTimeout = std::chrono::milliseconds{250};
  static constexpr Nanos kRescanInterval = std::chrono::seconds{5};

  /// A fleet that starts at once must not upload at once, then or later.
  [[nodiscard]] Nanos jittered(Nanos length) const {
    return control_->config().url.empty() ? length : random_between(length / 10, length);
  }

  Nanos next_length() {
    const Nanos interval = control_->config().interval;
    if (length_ == interval) return interval;
    length_ = std::min(2 * length_, interval);
    return jittered(length_);
  }

  void fail(const Error& error) {
    control_->fail(error);
    sources_->description.notes = control_->health().notes;  // For the last batch.
  }

  /// Events exist only for the CPUs that were online, and those for a whole CPU end when it goes
  /// offline.
  void look_for_cpus(bool thorough) {
    Instant& due = thorough ? thorough_cpu_check_ : cpu_check_;
    if (!sources_->own || now() < due) return;
    due = now() + kCpuCheckInterval;
    for (const Cpu cpu :
         sources_->cpus.arrivals(thorough || sources_->own->events().on_whole_cpus())) {
      collector_->count_gap("cpus_late", 1);
      new_cpus_.push_back(cpu);
    }
  }

  /// Returns whether there were any.
  bool follow_cpus() {
    const std::vector<Cpu> arrived = std::exchange(new_cpus_, {});
    for (const Cpu cpu : arrived) {
      const Result<void> added = sources_->add_cpu(cpu);
      if (added || added.error().code == ENODEV) continue;  // Or it has left again.
      note(concat("a CPU that came online is not fully sampled: ", added.error().message));
    }
    if (!arrived.empty()) collector_->note_unwatched_cpu();
    return !arrived.empty();
  }

  void note(const std::string& text) {
    const std::size_t known = sources_->description.notes.size();
    add_note(sources_->description, text);
    if (sources_->description.notes.size() != known) control_->log().write(LogLevel::warn, text);
  }

  void follow_privileges() {
    if (now() < privilege_check_) return;
    privilege_check_ = now() + kCheckInterval;
    privileges_.catch_up();
  }

  /// Our threads must not keep alive a process that would have ended, and that no signal reaches.
  void stop_if_orphaned() {
    if (now() < orphan_check_) return;
    orphan_check_ = now() + std::chrono::seconds{1};
    if (only_agent_threads_remain()) control_->request_stop();
  }

  [[nodiscard]] std::vector<int> ring_fds() const {
    std::vector<int> fds;
    if (sources_->own) sources_->own->events().rings().add_fds(fds);
    for (const RingSet* rings : sources_->further_rings()) rings->add_fds(fds);
    if (sources_->host) sources_->host->rings().add_fds(fds);
    return fds;
  }

  bool role_changed() {
    if (!sources_->role || now() < role_check_) return false;
    role_check_ = now() + std::min<Nanos>(control_->config().interval / 2, kCheckInterval);
    return sources_->role->wanted() != sources_->host.has_value();
  }

  void turn(const Requests& requests, bool must_end_batch) {
    const Instant until = now();
    const bool asked = requests.stop || requests.flush != flushed_;
    const bool due =
        until >= batch_due_ || collector_->should_flush() || (ledger_ && ledger_->should_flush());
    // While the output thread is behind, the batch grows longer instead.
    const bool ends_batch = requests.stop || must_end_batch || ((due || asked) && !queue_->full());
    const ProcessCpu cpu = ends_batch ? ProcessCpu::read() : ProcessCpu{};

    // Whoever asks for a flush expects all samples up to now in it.
    while (!collector_->collect(until) && asked && now() < until + kSideBandTimeout) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    if (requests.stop) collector_->abandon_waiting();
    if (ledger_) ledger_->advance(collector_->settled());
    look_for_cpus(/*thorough=*/ends_batch);
    if (sources_->probes) {
      for (const std::string& text : sources_->probes->take_notes()) note(text);
    }
    if (ends_batch) end_batch(until, cpu, requests.flush);
    if (until >= rescanned_ + (collector_->busy_since(rescanned_) ? 1 : 12) * kRescanInterval) {
      collector_->rescan();
      rescanned_ = until;
    }
  }

  void end_batch(Instant end, const ProcessCpu& cpu, FlushTicket flush) {
    if (sources_->role)
      sources_->description.host_sampler = sources_->role->holder(sources_->host.has_value());
    std::map<BatchKind, BatchBuilder> drafts = collector_->take(end);
    for (auto& [kind, draft] : drafts) {
      auto batch = std::make_unique<CapturedBatch>();
      batch->samples = std::move(draft.samples);
      batch->health = std::move(draft.health);
      batch->span = {batch_start_, end, sources_->clock.period, kind};
      batch->flush = kind == drafts.rbegin()->first ? flush : flushed_;
      if (kind == BatchKind::cpu) complete_cpu_batch(*batch, cpu);
      if (kind == BatchKind::probe)
        batch->probes = sources_->probes->take_records(end, batch->health);
      accumulate(batch->health, sources_->description);
      meter_.update();
      queue_->push(std::move(batch));
    }
    batch_start_ = end;
    batch_due_ = end + next_length();
    flushed_ = flush;
    control_->ring();
  }

  void complete_cpu_batch(CapturedBatch& batch, const ProcessCpu& cpu) {
    batch.health.process_user_cpu = cpu.user - cpu_at_start_.user;
    batch.health.process_system_cpu = cpu.system - cpu_at_start_.system;
    cpu_at_start_ = cpu;
    if (sources_->side_band) sources_->side_band->report(batch.health);
    if (ledger_) batch.programs = ledger_->end_batch(batch.health);
  }

  Control* control_;
  Sources* sources_;
  Collector* collector_;
  BatchQueue* queue_;
  CpuMeter meter_;
  Instant batch_start_;
  Nanos length_;
  Instant batch_due_;
  ProcessCpu cpu_at_start_;
  Instant rescanned_;
  Instant orphan_check_;
  Instant role_check_;
  Instant cpu_check_;
  Instant thorough_cpu_check_;
  std::vector<Cpu> new_cpus_;
  Instant privilege_check_;
  PrivilegeMirror privileges_;
  PerCpuSwitcher arranger_;
  std::optional<ProgramTracker> ledger_;
  FlushTicket flushed_{};
};

}  // namespace sideband::detail
