#pragma once

#include <atomic>
#include <utility>
#include <vector>

#include "sideband/os/thread.hpp"
#include "sideband/runtime/capture.hpp"
#include "sideband/runtime/output.hpp"
#include "sideband/runtime/side_band_loop.hpp"
#include "sideband/runtime/sources.hpp"

namespace sideband::detail {

/// The capture thread's life. It owns every descriptor, and starts and ends the other two threads
/// that share its table.
class Pipeline {
 public:
  /// `uplink` is null if nothing is uploaded.
  static Result<void> run(Control& control, Uplink* uplink) {
    const DescriptorTable table = isolate_descriptors();
    detach_from_host_root();
    KernelSymbols kernel;
    auto sources = open_sources(control.config(), table, kernel, control.parent());
    if (!sources) return sources.error();
    auto wake_capture = Wakeup::create();
    auto wake_side_band = Wakeup::create();
    if (!wake_capture) return wake_capture.error();
    if (!wake_side_band) return wake_side_band.error();

    Pipeline pipeline{control, table, *sources, *wake_capture, *wake_side_band};
    pipeline.uplink_ = uplink;
    if (auto started = pipeline.start_threads(kernel); !started) return started;
    pipeline.capture();
    return {};
  }

  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Tells the other threads to finish. The members' destructors then join them.
  ~Pipeline() {
    queue_.close();
    control_->ring();
    finished_.store(true);
    wake_side_band_->signal();
  }

 private:
  Pipeline(Control& control, DescriptorTable table, Sources& sources, const Wakeup& wake_capture,
           const Wakeup& wake_side_band)
      : control_{&control},
        sources_{&sources},
        wake_capture_{&wake_capture},
        wake_side_band_{&wake_side_band},
        table_{table} {}

  Result<void> start_threads(KernelSymbols& kernel) {
    auto output = Thread::start("sideband-out", [this, &kernel] {
      run_guarded(*control_, [&] { return write_batches(kernel); });
    });
    if (!output) return output.error();
    output_thread_ = std::move(*output);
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
    ProgramFacts programs{sources_->cache};
    if (sources_->side_band) programs.note_holders();
    std::optional<CachePublisher> publisher;
    if (publishes())
      publisher.emplace(*sources_->cache, *sources_->side_band, table_, std::move(*cache_frames));
    Output output{*control_,           table_,
                  std::move(kernel),   std::move(*frames),
                  std::move(programs), std::move(publisher)};
    if (uplink_ != nullptr) {
      if (auto started = output.upload_to(*uplink_, table_); !started) return started;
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
    announce();
    Collector collector{*sources_, areas, areas_read_at};
    Capture{*control_, *sources_, collector, queue_}.run(*wake_capture_);
  }

  void announce() {
    const Health& description = sources_->description;
    Log& log = control_->log();
    const Config& config = control_->config();
    std::string places = config.dir;
    if (uplink_ != nullptr)
      places += concat(places.empty() ? "" : " and ", uplink_->destination.shown());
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
  Uplink* uplink_ = nullptr;
  Sources* sources_;
  const Wakeup* wake_capture_;
  const Wakeup* wake_side_band_;
  DescriptorTable table_;
  BatchQueue queue_;
  std::atomic<bool> finished_{false};
  Thread side_band_thread_;
  Thread output_thread_;
};

}  // namespace sideband::detail
