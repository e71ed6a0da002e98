#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/bpf/cache_publisher.hpp"
#include "sideband/detail/sources/bpf/program_completer.hpp"
#include "sideband/detail/sources/bpf/side_band_thread.hpp"

namespace sideband::detail {

/// The BPF source's work with the shared cache: it reads what batches lack, and publishes what this
/// agent knows.
class ProgramOutputTask final : public OutputTask {
 public:
  /// `published` is null unless this agent may publish its programs.
  static Result<std::unique_ptr<OutputTask>> create(Control& control, DescriptorTable table,
                                                    const std::optional<SharedCache>& cache,
                                                    SideBandThread* published) {
    std::unique_ptr<ProgramOutputTask> task{new ProgramOutputTask{control.log(), cache, published}};
    task->completer_.find_holders_of_loaded();
    if (published != nullptr) {
      auto frames = FrameWriter::create();
      if (!frames) return frames.error();
      task->publisher_.emplace(*cache, published->side_band(), table, std::move(*frames));
    }
    return std::unique_ptr<OutputTask>{std::move(task)};
  }

  void complete(CapturedBatch& batch) override {
    completer_.complete(batch.samples);
    completer_.complete(batch.programs);
  }

  void end_batch(Health& health) override {
    if (const auto note = completer_.report(health)) log_->write(LogLevel::warn, *note);
    // Stand again after each batch, since the publisher before may have ended.
    if (publisher_) publish_at_ = now();
  }

  std::optional<Instant> run() override {
    if (!publisher_) return std::nullopt;
    if (!publish_at_ && published_->has_changes()) publish_at_ = now() + kPublishDelay;
    if (publish_at_ && *publish_at_ <= now()) publish();
    return publish_at_;
  }

 private:
  /// With this delay a burst of loads costs one pass, and the briefest programs cost none.
  static constexpr Nanos kPublishDelay = std::chrono::milliseconds{50};

  ProgramOutputTask(Log& log, const std::optional<SharedCache>& cache, SideBandThread* published)
      : log_{&log}, completer_{cache}, published_{published} {}

  void publish() {
    publish_at_.reset();
    published_->clear_changes();
    const Result<void> outcome = publisher_->update();
    if (outcome || std::exchange(failure_logged_, true)) return;
    log_->write(LogLevel::warn, concat("cannot fill the shared cache: ", outcome.error().message));
  }

  Log* log_;
  ProgramCompleter completer_;
  SideBandThread* published_;
  std::optional<CachePublisher> publisher_;
  std::optional<Instant> publish_at_;
  bool failure_logged_ = false;
};

}  // namespace sideband::detail
