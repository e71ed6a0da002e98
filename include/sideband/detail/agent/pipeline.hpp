#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "sideband/detail/agent/capture_loop.hpp"
#include "sideband/detail/agent/open_sources.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/os/tsc_clock.hpp"
#include "sideband/detail/output/output_loop.hpp"
#include "sideband/detail/process/fork_safety.hpp"
#include "sideband/detail/sources/bpf/side_band_loop.hpp"
#include "sideband/detail/sources/probe/probe_loop.hpp"

namespace sideband::detail {

/// What a pipeline is given besides its settings. It outlives the pipeline.
struct PipelineInputs {
  Uplink* uplink;     ///< Null if nothing is uploaded.
  LabelPool* labels;  ///< Null if memory ran out.
  const ProbeDefinitions* probes;
};

/// The capture thread's life. It owns every descriptor, and starts and ends the other threads
/// that share its table.
class Pipeline {
 public:
  static Result<void> run(Control& control, const PipelineInputs& inputs) {
    // ThreadSanitizer knows descriptors by number, and would take ours for the host's.
    const DescriptorTable table =
        under_thread_sanitizer() ? DescriptorTable::shared_with_application : isolate_descriptors();
    unshare_filesystem_context();
    KernelSymbols kernel;
    auto sources = open_sources(control.config(), table, kernel, control.parent());
    if (!sources) return sources.error();
    auto wake_capture = Wakeup::create();
    auto wake_side_band = Wakeup::create();
    if (!wake_capture) return wake_capture.error();
    if (!wake_side_band) return wake_side_band.error();

    Pipeline pipeline{control, table, *sources, *wake_capture, *wake_side_band};
    pipeline.inputs_ = inputs;
    if (auto started = pipeline.start_threads(kernel); !started) return started;
    pipeline.capture();
    return {};
  }

  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Tells the other threads to finish. The members' destructors then join them.
  ~Pipeline() {
    control_->request_stop();
    queue_.close();
    control_->ring();
    finished_.store(true);
    wake_side_band_->signal();
  }

 private:
  static constexpr Nanos kProbeTimeout = std::chrono::seconds{5};

  Pipeline(Control& control, DescriptorTable table, Sources& sources, const Wakeup& wake_capture,
           const Wakeup& wake_side_band)
      : control_{&control},
        sources_{&sources},
        wake_capture_{&wake_capture},
        wake_side_band_{&wake_side_band},
        table_{table},
        queue_{1U + (sources.waits ? 1U : 0U) + (sources.probes ? 1U : 0U)} {}

  Result<void> start_threads(KernelSymbols& kernel) {
    auto output = Thread::start("sideband-out", [this, &kernel] {
      run_guarded(*control_, [&] { return write_batches(kernel); });
    });
    if (!output) return output.error();
    output_thread_ = std::move(*output);
    if (sources_->probes) {
      auto probes = Thread::start("sideband-probe", [this] {
        run_guarded(*control_,
                    [&] { return keep_probes(*control_, *sources_->probes, *inputs_.probes); });
      });
      if (!probes) return probes.error();
      probe_thread_ = std::move(*probes);
    }
    if (!sources_->side_band) return {};

    auto side_band = Thread::start("sideband-bpf", [this] {
      run_guarded(*control_, [&] {
        return follow_programs(*control_, *sources_->side_band,
                               {*wake_side_band_, finished_, table_, publishes()});
      });
    });
    if (!side_band) return side_band.error();
    side_band_thread_ = std::move(*side_band);
    return {};
  }

  Result<void> write_batches(KernelSymbols& kernel) {
    auto frames = FrameWriter::create();
    auto cache_frames = FrameWriter::create();
    if (!frames || !cache_frames) return frames ? cache_frames.error() : frames.error();
    ProgramCompleter programs{sources_->cache};
    if (sources_->side_band) programs.note_holders();
    std::optional<CachePublisher> publisher;
    if (publishes())
      publisher.emplace(*sources_->cache, *sources_->side_band, table_, std::move(*cache_frames));
    Output output{*control_,           table_,
                  std::move(kernel),   std::move(sources_->kernel_file),
                  std::move(*frames),  std::move(programs),
                  std::move(publisher)};
    if (inputs_.uplink != nullptr) {
      if (auto started = output.upload_to(*inputs_.uplink, table_); !started) return started;
    }
    output.run(queue_, *wake_capture_);
    return {};
  }

  [[nodiscard]] bool publishes() const noexcept {
    return sources_->reads_programs && sources_->cache;
  }

  void capture() {
    // Read before the host goes on; opening the files can wait until after.
    const std::vector<MemoryArea> areas = own_memory_areas();
    const Instant areas_read_at = now();
    if (!sources_->probes) announce();

    if (inputs_.labels != nullptr)
      inputs_.labels->tsc_is_reliable.store(TscClock::tsc_is_reliable());
    Collector collector{*sources_, inputs_.labels, areas, areas_read_at};
    if (sources_->probes) {
      // They should see the host's first calls.
      for (const Instant end = now() + kProbeTimeout;
           !sources_->probes->ready() && now() < end && !control_->requests().stop;) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
        collector.collect(now());
      }
      for (const std::string& note : sources_->probes->take_notes())
        add_note(sources_->description, note);
      announce();
    }
    // Probes' hits come in bursts, and above this rate a ring holds less than a tenth of a second.
    if (sources_->probes || control_->config().hz > 1280) raise_thread_priority();
    Capture{*control_, *sources_, collector, queue_}.run(*wake_capture_, *wake_side_band_);
  }

  void announce() {
    const Health& description = sources_->description;
    Log& log = control_->log();
    const Config& config = control_->config();
    std::string places = config.dir;
    if (inputs_.uplink != nullptr)
      places += concat(places.empty() ? "" : " and ", inputs_.uplink->destination.shown());
    log.write(LogLevel::info,
              concat("profiling ", config.service, " at ", std::to_string(description.rate_asked),
                     " Hz into ", places, " (BPF: ", description.bpf, ")"));
    // Each of a server's workers would repeat them.
    const LogLevel level = control_->parent() ? LogLevel::info : LogLevel::warn;
    for (const std::string& note : description.notes) log.write(level, note);
    control_->add_health(description);
    control_->announce_start({});
  }

  Control* control_;
  PipelineInputs inputs_{};
  Sources* sources_;
  const Wakeup* wake_capture_;
  const Wakeup* wake_side_band_;
  DescriptorTable table_;
  BatchQueue queue_;
  std::atomic<bool> finished_{false};
  Thread probe_thread_;
  Thread side_band_thread_;
  Thread output_thread_;
};

}  // namespace sideband::detail
