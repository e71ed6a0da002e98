#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/capture/batch_queue.hpp"
#include "sideband/detail/core/control.hpp"
#include "sideband/detail/output/batch_assembler.hpp"
#include "sideband/detail/output/batch_encoder.hpp"
#include "sideband/detail/output/identity.hpp"
#include "sideband/detail/sinks/file/file_sink.hpp"
#include "sideband/detail/sinks/upload/upload_sink.hpp"
#include "sideband/detail/sources/bpf/cache_publisher.hpp"
#include "sideband/detail/sources/bpf/program_completer.hpp"

namespace sideband::detail {

/// The output thread's loop: it names, packs and writes batches, and hands them on for upload.
/// Create it on that thread.
class Output {
 public:
  Output(Control& control, DescriptorTable table, KernelSymbols kernel,
         std::unique_ptr<KernelFile> kernel_file, FrameWriter frames, ProgramCompleter programs,
         std::optional<CachePublisher> publisher)
      : control_{&control},
        meter_{control},
        identity_{read_identity(control.config())},
        symbolizer_{std::move(kernel), control.config().debug_dirs,
                    [&control] {
                      return control.stop_deadline(kNamingGrace).value_or(Instant::max()) < now();
                    }},
        packer_{std::move(frames)},
        programs_{std::move(programs)},
        publisher_{std::move(publisher)} {
    const Config& config = control.config();
    if (config.symbols == SymbolMode::lines) symbolizer_.add_lines();
    symbolizer_.use_kernel_file(std::move(kernel_file));
    if (config.dir.empty()) return;
    sink_.emplace(RecordingFolder{config.dir, config.service, identity_.writer(), config.max_disk},
                  FileWriter{config.io, table, control.log()}, control.log());
  }

  Result<void> upload_to(Uplink& uplink, DescriptorTable table) {
    auto thread = UploadThread::start(*control_, uplink, table, identity_.writer());
    if (!thread) return thread.error();
    uploads_ = std::move(*thread);
    return {};
  }

  /// Returns once the queue is closed and empty. It also passes the host's requests on to the
  /// capture thread, whose wake-up is a descriptor that the host's threads do not have.
  void run(BatchQueue& queue, const Wakeup& capture) {
    if (sink_) sink_->prepare();
    Requests passed_on;
    for (;;) {
      const Requests requests = control_->requests();
      if (std::exchange(passed_on, requests) != requests) capture.signal();
      if (!publish_at_ && control_->has_news()) publish_at_ = now() + kPublishDelay;
      if (publish_at_ && *publish_at_ <= now()) publish();
      const bool closed = queue.closed();
      if (const auto batch = queue.pop()) {
        deliver(*batch);
        publish();  // The role may have become free.
      } else if (closed) {
        return;
      } else {
        control_->await_ring(publish_at_);
      }
    }
  }

 private:
  /// Lets a burst of loads cost one pass, and the briefest programs none.
  static constexpr Nanos kPublishDelay = std::chrono::milliseconds{50};
  /// On a busy machine the first reading of symbols can take longer than exit may wait. A last
  /// batch with some frames unnamed is better than none.
  static constexpr Nanos kNamingGrace = std::chrono::milliseconds{450};

  void publish() {
    publish_at_.reset();
    control_->clear_news();
    const Result<void> outcome = publisher_ ? publisher_->update() : Result<void>{};
    if (outcome || std::exchange(publishing_failed_, true)) return;
    control_->log().write(LogLevel::warn,
                          concat("cannot fill the shared cache: ", outcome.error().message));
  }

  /// The file comes first, so that a collector never has a batch that a restart would not know of.
  void deliver(CapturedBatch& captured) {
    auto packed = pack(captured);
    // An interval's batches begin with that of CPU time, and a flush ends with the last.
    if (captured.span.kind == BatchKind::cpu) stored_ = {};
    const Result<void> stored = packed && sink_ ? sink_->write(*packed) : Result<void>{};
    if (stored_) stored_ = packed ? stored : packed.error();
    if (!packed || !uploads_) return control_->finish_flush(captured.flush, stored_);
    uploads_->push({std::move(packed->stored), captured.health.uploads.dropped}, captured.flush,
                   stored_);
  }

  /// What the agent has cost, lost and uploaded since the last batch of CPU samples.
  void add_own_account(Health& health) {
    const SampleLoss lost = std::exchange(unpacked_, {}) +=
        sink_ ? sink_->take_lost() : SampleLoss{};
    add_count(health.samples_lost, "write_failed", lost.samples);
    meter_.update();
    health.agent_cpu = control_->take_agent_cpu();
    control_->add_health(health);
    // The sum has these already.
    add_count(health.samples_lost, "write_failed", lost.earlier);
    if (uploads_) health.uploads = uploads_->take_health();
  }

  Result<EncodedBatch> pack(CapturedBatch& captured) {
    programs_.complete(captured.samples);
    programs_.complete(captured.programs);
    symbolizer_.tidy();
    AssembledBatch batch = BatchAssembler::assemble(captured.samples, captured.span,
                                                    identity_.process.labels, symbolizer_);
    batch.list(std::move(captured.programs));
    Health& health = captured.health;
    if (const auto note = programs_.report(health)) control_->log().write(LogLevel::warn, *note);
    if (symbolizer_.take_skipped()) add_count(health.gaps, "names_skipped", 1);
    health.io = sink_ ? sink_->io_name() : uploads_->io_name();
    add_count(health.gaps, "lines_skipped", symbolizer_.take_lines_skipped());
    if (captured.span.kind == BatchKind::cpu) {
      add_own_account(health);
    } else {  // The sum's samples are those of CPU time.
      Health losses = health;
      losses.samples = 0;
      losses.stacks_cut.clear();
      control_->add_health(losses);
    }

    Extension& extension = *batch.profile.extension;
    extension.boot_id = identity_.boot_id;
    extension.instance = identity_.instance;
    extension.sequence = sequence_++;
    extension.health = health;
    extension.host = identity_.host;
    extension.process = identity_.process;
    extension.probes = std::move(captured.probes);
    auto packed = packer_.pack(std::move(batch), symbolizer_);
    if (!packed) {
      unpacked_ += SampleLoss::of(health);
      control_->log().write(LogLevel::warn, concat("dropped a batch: ", packed.error().message));
      return packed.error();
    }
    control_->log().write(
        LogLevel::debug,
        concat("batch of ", std::to_string(packed->if_dropped.samples), " samples in ",
               std::to_string(packed->stored.frame.size()), " bytes"));
    return packed;
  }

  Control* control_;
  CpuMeter meter_;
  Identity identity_;
  Symbolizer symbolizer_;
  BatchEncoder packer_;
  ProgramCompleter programs_;
  std::optional<CachePublisher> publisher_;
  std::optional<Instant> publish_at_;
  bool publishing_failed_ = false;
  std::optional<FileSink> sink_;
  std::unique_ptr<UploadThread> uploads_;
  std::uint64_t sequence_ = 0;
  SampleLoss unpacked_;
  Result<void> stored_;
};

}  // namespace sideband::detail
