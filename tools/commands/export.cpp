#include <unistd.h>

#include <utility>

#include "commands/commands.hpp"
#include "load/merge.hpp"
#include "util/output_file.hpp"
#include "views/export_views.hpp"
#include "views/headings.hpp"
#include "views/page/page.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

std::string format_of(const ExportOptions& options) {
  const std::string& name = options.output;
  if (!options.format.empty()) return options.format;
  if (name.ends_with(".html") || name.ends_with(".htm")) return "html";
  return name.ends_with(".folded") || name.ends_with(".txt") ? "folded" : "pprof";
}

MergeOptions merging_for(std::string_view format, const ProfileKind& kind) {
  if (format == "html") return page_merging(kind);
  MergeOptions options{kind};
  if (format == "pprof")
    options.extra_labels = {std::string{key::kSpanId}, std::string{key::kTraceId}};
  return options;
}

Result<void> write_as(std::string_view format, MergedProfile merged,
                      const std::vector<RecordingPath>& files, const ExportOptions& options) {
  if (format == "pprof") {
    const auto bytes = export_pprof(std::move(merged));
    if (!bytes) return bytes.error();
    return write_output(options.output, [&](const Write& write) { write(*bytes); });
  }
  return write_output(options.output, [&](const Write& write) {
    if (format == "folded") return write_folded(merged, write);
    write_profile_page(merged, files, scope_of(options.selection), write);
  });
}

}  // namespace

ExitStatus run_export(const ExportOptions& options) {
  const std::string format = format_of(options);
  if (format == "pprof" && options.output == "-" && ::isatty(STDOUT_FILENO) != 0) {
    return fail({"pprof is binary: redirect it, or name a file with -o"}, ExitStatus::wrong_usage);
  }
  if (const std::string& name = options.output;
      options.format.empty() &&
      (name.ends_with(".svg") || name.ends_with(".png") || name.ends_with(".json")))
    print_message(concat("warning: ", name,
                         " will be pprof; a flame graph is *.html, and report has --json"));
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  if (would_overwrite_recording(options.output, *files)) {
    return fail({concat("-o ", options.output, " names a recording; choose another file")},
                ExitStatus::wrong_usage);
  }

  auto selected = merge_selected(*files, options.selection, merging_for(format, options.type));
  if (!selected) return fail(selected.error());
  MergedProfile& merged = *selected;
  const ReadTotals read = merged.read;
  const ExitStatus status = read.unreadable_files == 0 ? ExitStatus::done : ExitStatus::failed;
  if (merged.batches == 0) {
    if (status == ExitStatus::failed) return status;
    if (read.batches != 0) return fail(missing_kind_error(merged));
    print_message("there is no intact batch, so the export is empty");
  }
  for (const std::string& warning : health_warnings(merged))
    print_message(concat("warning: ", warning));

  const auto written = write_as(format, std::move(merged), *files, options);
  return written ? status : fail(written.error());
}

}  // namespace sideband::tool
