#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "commands/commands.hpp"
#include "output_file.hpp"
#include "sideband/profile/container.hpp"
#include "views/export_views.hpp"
#include "views/findings.hpp"

namespace sideband::tool {
namespace {

BatchKind kind_named(std::string_view type) {
  if (type == "probe") return BatchKind::probe;
  return type == "off_cpu" ? BatchKind::off_cpu : BatchKind::cpu;
}

bool wants_folded(const ExportOptions& options) {
  if (!options.format.empty()) return options.format == "folded";
  return options.output.ends_with(".folded") || options.output.ends_with(".txt");
}

bool would_overwrite_recording(const std::string& output, const std::vector<RecordingPath>& files) {
  return output.ends_with(kRecordingSuffix) ||
         std::any_of(files.begin(), files.end(), [&](const RecordingPath& file) {
           std::error_code missing;
           return std::filesystem::equivalent(output, file.path, missing);
         });
}

}  // namespace

ExitStatus run_export(const ExportOptions& options) {
  const bool folded = wants_folded(options);
  if (!folded && options.output == "-" && ::isatty(STDOUT_FILENO) != 0) {
    return fail({"pprof is binary: redirect it, or name a file with -o"}, ExitStatus::wrong_usage);
  }
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  if (would_overwrite_recording(options.output, *files)) {
    return fail({concat("-o ", options.output, " names a recording; choose another file")},
                ExitStatus::wrong_usage);
  }

  Merged merged = merge_recordings(*files, kind_named(options.type));
  const ReadTotals read = merged.read;
  const ExitStatus status = read.unreadable_files == 0 ? ExitStatus::done : ExitStatus::failed;
  if (merged.batches == 0) {
    if (status == ExitStatus::failed) return status;
    if (read.batches != 0)
      return fail({concat("the recordings have no ", options.type, " samples")});
    say("there is no intact batch, so the export is empty");
  }
  for (const std::string& finding : findings(merged)) say(concat("warning: ", finding));

  const auto bytes = folded ? export_folded(merged) : export_pprof(std::move(merged));
  const auto written = bytes ? write_output(options.output, *bytes) : bytes.error();
  return written ? status : fail(written.error());
}

}  // namespace sideband::tool
