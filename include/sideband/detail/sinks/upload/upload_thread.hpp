#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/output/sink.hpp"
#include "sideband/detail/sinks/upload/network_environment.hpp"
#include "sideband/detail/sinks/upload/uploader.hpp"

namespace sideband::detail {

/// Where batches are uploaded to, and the resolver that finds its address.
struct UploadEndpoint {
  explicit UploadEndpoint(Destination target)
      : destination{std::move(target)}, resolver{destination.route().first_hop()} {}

  Destination destination;
  Resolver resolver;
};

/// The thread that uploads, as the output thread sees it. Nothing here waits for the network but
/// the destructor, and that only until shortly before the application stops waiting.
class UploadThread {
 public:
  static Result<std::unique_ptr<UploadThread>> start(const SinkContext& context,
                                                     UploadEndpoint& endpoint) {
    Control& control = context.control;
    auto wakeup = Wakeup::create();
    if (!wakeup) return wakeup.error();
    std::unique_ptr<UploadThread> self{
        new UploadThread{control, endpoint.destination, std::move(*wakeup), context.writer}};
    // A service that keeps crashing may not live until the first regular search.
    if (context.recovered_samples) self->pending_.search_now();
    auto thread = Thread::start("sideband-net",
                                [state = self.get(), &control, &endpoint, table = context.table] {
                                  run_guarded(control, [&] { return state->run(endpoint, table); });
                                });
    if (!thread) return thread.error();
    self->thread_ = std::move(*thread);
    return self;
  }

  UploadThread(const UploadThread&) = delete;
  UploadThread& operator=(const UploadThread&) = delete;

  ~UploadThread() {
    waiter_.end_at(control_->stop_deadline(kStopTimeout).value_or(now()));
    queue_.close();
  }

  /// As `Health::io` says it.
  [[nodiscard]] std::string_view io_name() const noexcept {
    return uses_uring_.load() ? "uring" : "plain";
  }

  /// What has happened since the last call.
  UploadHealth take_health() { return stats_.take(); }

  /// `done`, if there is one, gets the outcome of the batch's upload.
  void push(UploadQueue::Entry entry, Sink::Done done) {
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

  static std::optional<Spool::Key> spool_key(const Config& config, const Destination& destination) {
    if (config.dir.empty()) return std::nullopt;
    return Spool::Key{config.dir, config.service, destination.identity()};
  }

  UploadThread(Control& control, const Destination& destination, Wakeup wakeup,
               const std::string& writer)
      : control_{&control},
        waiter_{std::move(wakeup)},
        stats_{control.log(), destination.shown(),
               control.config().dir.empty() ? "in memory, up to 4 MiB"
                                            : concat("in ", control.config().dir),
               [&control](const UploadHealth& change) { control.add_uploads(change); }},
        pending_{queue_, stats_, spool_key(control.config(), destination), writer,
                 control.config().interval} {}

  Result<void> run(UploadEndpoint& endpoint, DescriptorTable table) {
    CpuMeter meter{*control_};
    IoBackend io{control_->config().io, table, control_->log(), "plain sockets"};
    uses_uring_.store(io.uring() != nullptr);
    NetworkEnvironment network{endpoint.destination.route(), endpoint.resolver, io, waiter_};
    UploadScheduler scheduler{endpoint.destination, network};
    Uploader{queue_, pending_, scheduler, stats_, waiter_}.run([&] {
      meter.update();
      uses_uring_.store(io.uring() != nullptr);
    });
    return {};
  }

  Control* control_;
  CancellableWait waiter_;
  UploadQueue queue_;
  UploadStats stats_;
  PendingBatches pending_;
  std::atomic<bool> uses_uring_{false};
  Thread thread_;
};

}  // namespace sideband::detail
