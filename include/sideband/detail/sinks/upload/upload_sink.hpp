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

/// Where batches are uploaded to.
struct Uplink {
  explicit Uplink(Destination target)
      : destination{std::move(target)}, resolver{destination.route().first_hop()} {}

  Destination destination;
  Resolver resolver;
};

/// The thread that uploads, as the output thread sees it. Nothing here waits for the network but
/// the destructor, and that only until shortly before the host stops waiting.
class UploadThread {
 public:
  /// `writer` is the one in the names of this process's recordings.
  static Result<std::unique_ptr<UploadThread>> start(Control& control, Uplink& uplink,
                                                     DescriptorTable table,
                                                     const std::string& writer) {
    auto wakeup = Wakeup::create();
    if (!wakeup) return wakeup.error();
    std::unique_ptr<UploadThread> self{
        new UploadThread{control, uplink.destination, std::move(*wakeup), writer}};
    auto thread = Thread::start("sideband-net", [state = self.get(), &control, &uplink, table] {
      run_guarded(control, [&] { return state->run(uplink, table); });
    });
    if (!thread) return thread.error();
    self->thread_ = std::move(*thread);
    return self;
  }

  UploadThread(const UploadThread&) = delete;
  UploadThread& operator=(const UploadThread&) = delete;

  ~UploadThread() {
    patience_.end_at(control_->stop_deadline(kGrace).value_or(now()));
    outbox_.close();
  }

  /// As `Health::io` says it.
  [[nodiscard]] std::string_view io_name() const noexcept {
    return uses_uring_.load() ? "uring" : "plain";
  }

  /// What has happened since the last call.
  UploadHealth take_health() { return tally_.take(); }

  /// `done`, if there is one, gets the outcome of the batch's upload.
  void push(UploadQueue::Entry entry, Sink::Done done) {
    std::optional<UploadQueue::Waiter> waiter;
    if (done) waiter = {entry.batch.sequence, std::move(done)};
    const std::vector<UploadQueue::Entry> evicted =
        outbox_.push(std::move(entry), std::move(waiter));
    if (!control_->config().dir.empty()) return;  // They will be read back.
    for (const UploadQueue::Entry& lost : evicted) tally_.report_again(lost.reports);
    tally_.dropped("memory_full", evicted.size(),
                   "4 MiB are waiting; SIDEBAND_DIR would keep more");
  }

 private:
  static constexpr Nanos kGrace = std::chrono::milliseconds{800};

  static std::optional<Spool::Key> place_for(const Config& config, const Destination& destination) {
    if (config.dir.empty()) return std::nullopt;
    return Spool::Key{config.dir, config.service, destination.identity()};
  }

  UploadThread(Control& control, const Destination& destination, Wakeup wakeup,
               const std::string& writer)
      : control_{&control},
        patience_{std::move(wakeup)},
        tally_{control.log(), destination.shown(),
               control.config().dir.empty() ? "in memory, up to 4 MiB"
                                            : concat("in ", control.config().dir),
               [&control](const UploadHealth& change) { control.add_uploads(change); }},
        supply_{outbox_, tally_, place_for(control.config(), destination), writer,
                control.config().interval} {}

  Result<void> run(Uplink& uplink, DescriptorTable table) {
    CpuMeter meter{*control_};
    IoBackend io{control_->config().io, table, control_->log(), "plain sockets"};
    uses_uring_.store(io.uring() != nullptr);
    NetworkEnvironment network{uplink.destination.route(), uplink.resolver, io, patience_};
    UploadScheduler scheduler{uplink.destination, network};
    Uploader{outbox_, supply_, scheduler, tally_, patience_}.run([&] {
      meter.update();
      uses_uring_.store(io.uring() != nullptr);
    });
    return {};
  }

  Control* control_;
  CancellableWait patience_;
  UploadQueue outbox_;
  UploadStats tally_;
  PendingBatches supply_;
  std::atomic<bool> uses_uring_{false};
  Thread thread_;
};

/// Uploads batches to `SIDEBAND_URL`.
class UploadSink final : public Sink {
 public:
  explicit UploadSink(const Destination& destination) : uplink_{destination} {}

  [[nodiscard]] std::string place() const override { return uplink_.destination.shown(); }

  Result<void> open(const SinkContext& context) override {
    auto thread = UploadThread::start(context.control, uplink_, context.table, context.writer);
    if (!thread) return thread.error();
    thread_ = std::move(*thread);
    return {};
  }

  void write(const EncodedBatch& batch, const Health& health, Done done) override {
    thread_->push({batch.stored, health.uploads.dropped}, std::move(done));
  }

  void close() override { thread_.reset(); }

  [[nodiscard]] std::string_view io_name() const override { return thread_->io_name(); }
  void report(Health& health) override { health.uploads = thread_->take_health(); }

 private:
  Uplink uplink_;
  std::unique_ptr<UploadThread> thread_;
};

/// It fails for a file or proxy in the settings that cannot be used.
inline Result<SinkFactory> upload_sink(const Config& config) {
  if (config.url.empty()) return SinkFactory{};
  auto destination = Destination::from(config);
  if (!destination) return destination.error();
  return SinkFactory{[checked = std::move(*destination)] {
    return std::unique_ptr<Sink>{new UploadSink{checked}};
  }};
}

}  // namespace sideband::detail
