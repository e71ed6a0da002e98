#include "commands/commands.hpp"
#include "load/merge.hpp"
#include "util/output_file.hpp"
#include "views/headings.hpp"
#include "views/report/report_views.hpp"

namespace sideband::tool {

ExitStatus run_report(const ReportOptions& options) {
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  MergeOptions merging{options.type};
  for (const std::string& word : options.by)
    merging.extra_labels.insert(Grouping::named(word).label);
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
  for (const std::string& word : options.by) {
    auto groups = group_samples(merged, Grouping::named(word), scope);
    if (!groups) return fail(groups.error());
    report.groups.push_back(std::move(*groups));
  }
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
