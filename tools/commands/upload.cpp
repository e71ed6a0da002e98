#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "commands/commands.hpp"
#include "load/upload_batches.hpp"
#include "reading/recordings.hpp"
#include "sideband/config.hpp"
#include "sideband/detail/sinks/upload/network_environment.hpp"
#include "sideband/detail/sinks/upload/upload_scheduler.hpp"
#include "util/numbers.hpp"
#include "util/progress.hpp"

namespace sideband::tool {
namespace {

/// Runs a scheduler until every batch is delivered or dropped, or until retrying has failed for too
/// long.
class UploadRun {
 public:
  UploadRun(UploadScheduler& scheduler, UploadBatches& batches, Progress& progress, Nanos retry_for)
      : scheduler_{&scheduler}, batches_{&batches}, progress_{&progress}, retry_for_{retry_for} {}

  Result<void> run() {
    for (refill(); !scheduler_->idle();) {
      std::this_thread::sleep_until(scheduler_->due());
      const UploadScheduler::Step step = scheduler_->step();
      refill();  // A failed batch is retried sooner if another one is queued.
      if (auto going = step.result ? check_result(*step.result) : Result<void>{}; !going)
        return going;
      if (step.finished) count(*step.finished);
      progress_->show(concat(fixed(batches_->percent(), 0),
                             "%: ", counted(delivered_, "batch", "batches"), " uploaded"));
    }
    return {};
  }

  [[nodiscard]] std::uint64_t delivered() const noexcept { return delivered_; }
  [[nodiscard]] std::uint64_t dropped() const noexcept { return dropped_; }

 private:
  static constexpr std::size_t kMaxCauses = 10;

  void refill() {
    if (auto batch = scheduler_->wants_more() ? batches_->next() : std::nullopt)
      scheduler_->add(std::move(*batch), Origin::own);
  }

  Result<void> check_result(const UploadResult& result) {
    if (result.wrong_settings) return result.cause;
    if (result.kind != UploadResult::Kind::retry) {
      give_up_at_.reset();
      return {};
    }
    if (!give_up_at_) give_up_at_ = now() + retry_for_;
    if (std::max(scheduler_->due(), now()) > *give_up_at_) return result.cause;
    print_once(
        concat("trying again, for up to ", format_time(retry_for_), ": ", result.cause.message));
    return {};
  }

  void count(const UploadScheduler::Finished& batch) {
    ++(batch.dropped.empty() ? delivered_ : dropped_);
    if (!batch.dropped.empty())
      print_once(concat("a batch did not arrive whole: ", batch.cause.message));
  }

  void print_once(const std::string& message) {
    if (printed_.size() >= kMaxCauses || !printed_.insert(message).second) return;
    progress_->clear();
    print_message(message);
  }

  UploadScheduler* scheduler_;
  UploadBatches* batches_;
  Progress* progress_;
  Nanos retry_for_;
  std::optional<Instant> give_up_at_;
  std::set<std::string> printed_;
  std::uint64_t delivered_ = 0;
  std::uint64_t dropped_ = 0;
};

ExitStatus upload_files(const Config& config, const Destination& destination,
                        std::vector<RecordingPath> files, const UploadOptions& options) {
  auto wakeup = Wakeup::create();
  if (!wakeup) return fail(wakeup.error());
  const CancellableWait waiter{std::move(*wakeup)};
  Log unused_log{config};
  IoBackend io{config.io, DescriptorTable::own, unused_log, "plain sockets"};
  NetworkEnvironment network{destination.route(), io, waiter};
  UploadScheduler scheduler{destination, network};
  if (const auto ready = scheduler.prepare(); !ready) return fail(ready.error());

  Progress progress;
  UploadBatches batches{std::move(files), options.selection, progress};
  UploadRun upload{scheduler, batches, progress, options.retry_for};
  const Result<void> outcome = upload.run();
  progress.clear();
  if (!outcome) {
    return fail({concat("cannot upload to ", destination.shown(), " (", outcome.error().message,
                        "); stopped after ", counted(upload.delivered(), "batch", "batches"))});
  }
  if (const auto matched = batches.preparer().check(); !matched) return fail(matched.error());
  print_message(concat(
      "uploaded ", counted(upload.delivered(), "batch", "batches"), " to ", destination.shown(),
      upload.dropped() == 0
          ? ""
          : concat("; ", std::to_string(upload.dropped()), " more did not arrive whole")));
  return upload.dropped() == 0 && batches.all_read() ? ExitStatus::done : ExitStatus::failed;
}

}  // namespace

ExitStatus run_upload(const UploadOptions& options) {
  // OTEL_EXPORTER_OTLP_ENDPOINT is ignored unless the agent is switched on. Naming a folder does
  // that; nothing is written to it.
  set_variables(options.variables, {{"SIDEBAND_DIR", "."}});
  const Config config = Config::from_env();
  if (!config.error.empty()) return fail({config.error}, ExitStatus::wrong_usage);
  for (const std::string& warning : config.warnings) print_message(warning);
  if (config.url.empty())
    return fail({"--url or SIDEBAND_URL is required"}, ExitStatus::wrong_usage);
  const auto destination = Destination::from(config);
  if (!destination) return fail(destination.error());
  auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  return upload_files(config, *destination, std::move(*files), options);
}

}  // namespace sideband::tool
