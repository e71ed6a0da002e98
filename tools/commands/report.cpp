#include "commands/commands.hpp"
#include "load/batch_preparer.hpp"
#include "load/merge.hpp"
#include "util/output_file.hpp"
#include "views/headings.hpp"
#include "views/report/report_views.hpp"

namespace sideband::tool {

namespace {

/// The parts of a report that need single batches, and not only their sum.
class BatchViews {
 public:
  explicit BatchViews(const ReportOptions& options) {
    if (is_snapshot(options.type)) trend_.emplace();
    if (is_of_waits(options.type.id))
      waits_.emplace(std::min<std::size_t>(options.top.value_or(options.json ? 100 : 5), 100'000));
    if (options.type.id == BatchKind::request)
      requests_.emplace(options.by.empty() ? "route" : options.by.front());
  }

  [[nodiscard]] bool wants_batches() const noexcept { return trend_ || waits_ || requests_; }

  void add(const Profile& batch, const TimeRange& range) {
    if (trend_) trend_->add(batch);
    if (waits_) waits_->add(batch, range);
    if (requests_) requests_->add_requests(batch, range);
  }

  /// The report then refers to this object.
  Result<void> finish(const std::vector<RecordingPath>& files, const Selection& selection,
                      Report& report) {
    if (trend_) {
      trend_->finish();
      report.trend = &*trend_;
    }
    if (waits_) {
      waits_->finish();
      report.waits = &*waits_;
    }
    if (!requests_) return {};
    SlowRequests& requests = *requests_;
    report.requests = &requests;
    if (auto classified = requests.classify(); !classified) return classified;
    BatchPreparer preparer{files,
                           {.from = {}, .to = {}, .filters = {}, .symbols = selection.symbols}};
    const auto visit = [&](Profile& batch) {
      if (!is_cpu(batch.extension->kind) && !is_off_cpu(batch.extension->kind)) return;
      preparer.prepare(batch, Aggregation::sum);
      requests.add_time(batch);
    };
    read_batches(files, {[](const Profile& /*batch*/) { return false; }, visit});
    requests.finish();
    return {};
  }

 private:
  std::optional<HeapTrend> trend_;
  std::optional<LongestWaits> waits_;
  std::optional<SlowRequests> requests_;
};

/// A report of locks is grouped by lock, unless the user asks for something else.
Result<void> add_groups(const MergedProfile& merged, std::vector<std::string> by, Report& report) {
  if (by.empty() && is_of_locks(merged.kind.id) &&
      merged.label_keys.contains(std::string{key::kLock}))
    by.emplace_back(key::kLock);
  for (const std::string& word : by) {
    auto groups = group_samples(merged, Grouping::named(word), report.summary.scope);
    if (!groups) return groups.error();
    report.groups.push_back(std::move(*groups));
  }
  return {};
}

}  // namespace

ExitStatus run_report(const ReportOptions& options) {
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  MergeOptions merging{options.type};
  for (const std::string& word : options.by)
    merging.extra_labels.insert(Grouping::named(word).label);
  BatchViews views{options};
  if (views.wants_batches())
    merging.observe = [&](const Profile& batch, const TimeRange& range) {
      views.add(batch, range);
    };
  const auto selected = merge_selected(*files, options.selection, merging);
  if (!selected) return fail(selected.error());
  const MergedProfile& merged = *selected;
  const ExitStatus status =
      merged.read.unreadable_files == 0 ? ExitStatus::done : ExitStatus::failed;
  if (merged.batches == 0 && status == ExitStatus::failed) return status;
  if (merged.batches == 0 && !merged.other_kinds.empty()) return fail(missing_kind_error(merged));
  if (merged.batches == 0) print_message("there is no intact batch to report");
  if (merged.batches == 0 && !options.json) return status;

  const Scope scope = scope_of(options.selection);
  Report report{summarize(merged, scope),
                {},
                find_calls(merged, options.selection.patterns(Filter::Field::function), scope)};
  if (const auto done = views.finish(*files, options.selection, report); !done)
    return fail(done.error());
  if (const auto grouped = add_groups(merged, options.by, report); !grouped)
    return fail(grouped.error());
  report.probes = summarize_probes(merged);
  // A CPU report also shows the probes, which takes a second pass over the files. That is skipped
  // where it would repeat warnings about damage or filters.
  if (is_cpu(merged.kind.id) && merged.other_kinds.contains(kProbeKind.id) &&
      options.selection.empty() && merged.read.damaged_files + merged.read.unreadable_files == 0) {
    if (const auto hits = merge_selected(*files, options.selection, {kProbeKind}))
      report.probes = summarize_probes(*hits);
  }
  const auto written = write_standard_output(
      options.json
          ? report_json(merged, report, options.top)
          : report_text(merged, report, {options.top, output_width(), options.full_names}));
  return written ? status : fail(written.error());
}

}  // namespace sideband::tool
