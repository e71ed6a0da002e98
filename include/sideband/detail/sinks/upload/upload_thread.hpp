#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/output/sink.hpp"
#include "sideband/detail/sinks/upload/backlog_meter.hpp"
#include "sideband/detail/sinks/upload/network_environment.hpp"
#include "sideband/detail/sinks/upload/stall_mark.hpp"
#include "sideband/detail/sinks/upload/uploader.hpp"

namespace sideband::detail {

/// The thread that uploads, as the output thread sees it. Nothing here waits for the network but
/// the destructor, and that only until shortly before the application stops waiting.
class UploadThread {
 public:
  static Result<std::unique_ptr<UploadThread>> start(const SinkContext& context,
                                                     const Destination& destination) {
    Control& control = context.control;
    auto wakeup = Wakeup::create();
    if (!wakeup) return wakeup.error();
    std::unique_ptr<UploadThread> self{
        new UploadThread{control, destination, std::move(*wakeup), context.writer}};
    // A service that keeps crashing may not live until the first regular search.
    if (context.recovered_samples) self->pending_.search_now();
    auto thread =
        Thread::start("sideband-net",
                      [state = self.get(), &control, &destination, table = context.table] {
                        run_guarded(control, [&] { return state->run(destination, table); });
                      },
                      {.stack_kib = 512, .heap_kib = 2048});
    if (!thread) return thread.error();
    self->thread_ = std::move(*thread);
    return self;
  }

  UploadThread(const UploadThread&) = delete;
  UploadThread& operator=(const UploadThread&) = delete;

  ~UploadThread() {
    const bool is_stalled = stall_ && stall_->is_recent();
    waiter_.end_at(is_stalled ? std::min(now() + kStalledTimeout, stop_deadline())
                              : stop_deadline());
    queue_.close();
    thread_ = {};
    if (stall_ && !has_answered_at_exit_ && now() >= stop_deadline()) stall_->set();
  }

  /// As `Health::io` says it.
  [[nodiscard]] std::string_view io_name() const noexcept {
    return uses_uring_.load() ? "uring" : "plain";
  }

  /// What has happened since the last call.
  UploadHealth take_health() { return stats_.take(); }

  /// `done`, if there is one, gets the outcome of the batch's upload.
  void push(UploadQueue::Entry entry, Sink::Done done) {
    backlog_.add(entry.batch.sequence, entry.batch.frame.size());
    std::optional<UploadQueue::Waiter> waiter;
    if (done) waiter = {entry.batch.sequence, std::move(done)};
    const std::vector<UploadQueue::Entry> evicted =
        queue_.push(std::move(entry), std::move(waiter));
    if (!control_->config().dir.empty()) return;  // They will be read back.
    for (const UploadQueue::Entry& lost : evicted) stats_.report_again(lost.reports);
    stats_.dropped("memory_full", evicted.size(),
                   "4 MiB are waiting; SIDEBAND_DIR would keep more");
  }

 private:
  static constexpr Nanos kStopTimeout = std::chrono::milliseconds{800};
  static constexpr Nanos kStalledTimeout = std::chrono::milliseconds{50};

  [[nodiscard]] Instant stop_deadline() const {
    return control_->stop_deadline(kStopTimeout).value_or(now());
  }

  /// A server that answers gets all the time that an exit has.
  void on_accepted() {
    backlog_.note_delivery();
    if (!stall_) return;
    stall_->clear();
    has_answered_at_exit_ = waiter_.limit(Instant::max()) != Instant::max();
    if (has_answered_at_exit_) waiter_.end_at(stop_deadline());
  }

  static std::optional<Spool::Key> spool_key(const Config& config, const Destination& destination) {
    if (config.dir.empty()) return std::nullopt;
    return Spool::Key{config.dir, config.service, destination.identity()};
  }

  UploadThread(Control& control, const Destination& destination, Wakeup wakeup,
               const std::string& writer)
      : control_{&control},
        waiter_{std::move(wakeup)},
        stats_{control.log(), destination.shown(), control.config().dir,
               [&control](const UploadHealth& change) { control.add_uploads(change); }},
        pending_{queue_, stats_, spool_key(control.config(), destination), writer,
                 control.config().interval} {
    if (const auto spooled = spool_key(control.config(), destination)) stall_.emplace(*spooled);
  }

  Result<void> run(const Destination& destination, DescriptorTable table) {
    CpuMeter meter{*control_};
    IoBackend io{control_->config().io, table, control_->log(), "plain sockets"};
    uses_uring_.store(io.uring() != nullptr);
    NetworkEnvironment network{destination.route(), io, waiter_};
    UploadScheduler scheduler{destination, network};
    Uploader{queue_, pending_, scheduler, stats_, waiter_, [this] { on_accepted(); }}.run([&] {
      meter.update();
      backlog_.update(pending_.first_unfinished(scheduler), pending_.adopted(scheduler));
      uses_uring_.store(io.uring() != nullptr);
    });
    return {};
  }

  Control* control_;
  CancellableWait waiter_;
  BacklogMeter backlog_{*control_};
  UploadQueue queue_;
  UploadStats stats_;
  PendingBatches pending_;
  std::optional<StallMark> stall_;
  bool has_answered_at_exit_ = false;
  std::atomic<bool> uses_uring_{false};
  Thread thread_;
};

}  // namespace sideband::detail
