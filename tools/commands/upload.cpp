#include <sys/stat.h>

#include <map>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "commands/commands.hpp"
#include "load/batch_preparer.hpp"
#include "model/compact.hpp"
#include "reading/recordings.hpp"
#include "sideband/config.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/stored_batches.hpp"
#include "sideband/detail/sinks/upload/network_environment.hpp"
#include "sideband/detail/sinks/upload/upload_scheduler.hpp"
#include "util/numbers.hpp"
#include "util/progress.hpp"
#include "util/range_set.hpp"

namespace sideband::tool {
namespace {

/// What is to be sent of a batch; empty if nothing. A part of one goes under another instance, so
/// that a collector does not take the whole for a repeat of it.
Result<std::optional<StoredBatch>> part_to_send(StoredBatch stored, BatchPreparer& preparer) {
  if (!preparer.has_options()) return std::optional{std::move(stored)};
  auto batch = decode_batch_frame(stored.frame);
  if (!batch) return batch.error();
  const FilterResult kept = preparer.prepare(*batch);
  if (kept == FilterResult::unchanged) return std::optional{std::move(stored)};
  if (kept == FilterResult::dropped || batch->samples.empty()) return std::optional<StoredBatch>{};
  std::string& instance = batch->extension->instance;
  instance = hex_bytes(content_key(concat(instance, " ", preparer.filter().identity())));
  auto writer = FrameWriter::create();
  auto frame = writer ? writer->batch(encode(without_unused(std::move(*batch)))) : writer.error();
  if (!frame) return frame.error();
  stored.frame = std::move(*frame);
  return std::optional{std::move(stored)};
}

/// The distinct batches of some files, as far as they are selected.
class FileBatches {
 public:
  FileBatches(std::vector<RecordingPath> files, const Selection& selection, Progress& progress)
      : files_{std::move(files)}, preparer_{files_, selection}, progress_{&progress} {
    for (const RecordingPath& file : files_) {
      struct stat status {};
      if (::stat(file.path.c_str(), &status) == 0)
        total_bytes_ += static_cast<std::uint64_t>(status.st_size);
    }
  }

  std::optional<StoredBatch> next() {
    while (open_ || open_next()) {
      while (open_->advance()) {
        ++findings_.batches;
        RangeSet& seen = seen_[open_->extension().instance];
        if (seen.contains(open_->sequence())) continue;
        seen.add(open_->sequence(), open_->sequence() + 1);
        auto batch = part_to_send(open_->take(), preparer_);
        if (batch && *batch) return std::move(*batch);
        if (batch) continue;
        add_count(findings_.refused, batch.error().message, 1);
        ++refused_;
      }
      close();
    }
    return std::nullopt;
  }

  [[nodiscard]] double percent() const {
    const std::uint64_t done = done_bytes_ + (open_ ? open_->scanner().position() : 0);
    return std::min(100.0, 100 * static_cast<double>(done) / static_cast<double>(total_bytes_ + 1));
  }

  [[nodiscard]] bool all_read() const noexcept { return totals_.unreadable_files + refused_ == 0; }
  [[nodiscard]] const BatchPreparer& preparer() const noexcept { return preparer_; }

 private:
  bool open_next() {
    while (!open_ && next_file_ < files_.size()) {
      const RecordingPath& file = files_[next_file_++];
      auto opened = StoredBatches::open(file.path);
      if (opened) {
        open_ = std::move(*opened);
      } else if (file.named || opened.error().code != ENOENT) {
        progress_->clear();
        print_message(opened.error().message);
        ++totals_.unreadable_files;
      }
    }
    return open_.has_value();
  }

  void close() {
    findings_.size = open_->scanner().size();
    findings_.damaged_bytes = open_->scanner().damaged_bytes();
    add_count(findings_.refused, "it would expand past the limit of 64 MiB",
              open_->scanner().oversized_frames());
    findings_.is_recording = findings_.batches != 0 || !findings_.refused.empty();
    progress_->clear();
    report_findings(files_[next_file_ - 1], findings_, totals_);
    done_bytes_ += std::exchange(findings_, {}).size;
    open_.reset();
  }

  std::vector<RecordingPath> files_;
  BatchPreparer preparer_;
  Progress* progress_;
  std::size_t next_file_ = 0;
  std::optional<StoredBatches> open_;
  FileFindings findings_;
  ReadTotals totals_;
  std::map<std::string, RangeSet> seen_;  ///< By agent instance.
  std::uint64_t refused_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t done_bytes_ = 0;
};

/// Runs a scheduler until all batches are done with, or trying is hopeless.
class UploadRun {
 public:
  UploadRun(UploadScheduler& scheduler, FileBatches& batches, Progress& progress, Nanos retry_for)
      : scheduler_{&scheduler}, batches_{&batches}, progress_{&progress}, retry_for_{retry_for} {}

  Result<void> run() {
    for (supply(); !scheduler_->idle();) {
      std::this_thread::sleep_until(scheduler_->due());
      const UploadScheduler::Step step = scheduler_->step();
      supply();  // With a batch to compare a failing one with, the next try is due at once.
      if (auto going = step.result ? weigh(*step.result) : Result<void>{}; !going) return going;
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

  void supply() {
    if (auto batch = scheduler_->wants_more() ? batches_->next() : std::nullopt)
      scheduler_->add(std::move(*batch), Origin::own);
  }

  Result<void> weigh(const UploadResult& verdict) {
    if (verdict.wrong_settings) return verdict.cause;
    if (verdict.kind != UploadResult::Kind::retry) {
      give_up_at_.reset();
      return {};
    }
    if (!give_up_at_) give_up_at_ = now() + retry_for_;
    if (std::max(scheduler_->due(), now()) > *give_up_at_) return verdict.cause;
    print_once(
        concat("trying again, for up to ", format_time(retry_for_), ": ", verdict.cause.message));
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
  FileBatches* batches_;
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
  const CancellableWait patience{std::move(*wakeup)};
  Resolver resolver{destination.route().first_hop()};
  Log unheard{config};
  IoBackend io{config.io, DescriptorTable::own, unheard, "plain sockets"};
  NetworkEnvironment network{destination.route(), resolver, io, patience};
  UploadScheduler scheduler{destination, network};
  if (const auto ready = scheduler.prepare(); !ready) return fail(ready.error());

  Progress progress;
  FileBatches batches{std::move(files), options.selection, progress};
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
  // A folder lets OTEL_EXPORTER_OTLP_ENDPOINT count, and is not used.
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
