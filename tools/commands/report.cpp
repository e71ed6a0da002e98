#include "commands/commands.hpp"
#include "output_file.hpp"
#include "views/report_views.hpp"

namespace sideband::tool {

ExitStatus run_report(const ReportOptions& options) {
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  const Merged merged = merge_recordings(*files, BatchKind::cpu);
  const ExitStatus status =
      merged.read.unreadable_files == 0 ? ExitStatus::done : ExitStatus::failed;
  if (merged.batches == 0 && status == ExitStatus::failed) return status;
  if (merged.batches == 0) say("there is no intact batch of CPU samples to report");
  if (merged.batches == 0 && !options.json) return status;

  const Summary summary = summarize(merged);
  const auto rows = options.top == 0U ? SIZE_MAX : options.top;
  const auto written =
      write_standard_output(options.json ? report_json(merged, summary, rows)
                                         : report_text(merged, summary, rows, output_width()));
  return written ? status : fail(written.error());
}

}  // namespace sideband::tool
