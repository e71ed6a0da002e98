#include <unistd.h>

#include <utility>

#include "commands/commands.hpp"
#include "load/merge.hpp"
#include "util/output_file.hpp"
#include "views/compiler/binary_samples.hpp"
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

bool is_for_compiler(std::string_view format) {
  return format == "llvm-sample" || format == "bolt";
}

Result<void> check_flags(std::string_view format, const ExportOptions& options) {
  if (format == "pprof" && options.output == "-" && ::isatty(STDOUT_FILENO) != 0)
    return Error{"pprof is binary: redirect it, or name a file with -o"};
  if (options.source && format != "html") return Error{"--source is for --format html"};
  if (!options.binary.empty() && !is_for_compiler(format))
    return Error{"--binary is for --format llvm-sample and bolt"};
  if (is_for_compiler(format) && options.type && !is_cpu(options.type->id))
    return Error{concat("--format ", format, " takes only --type cpu")};
  return {};
}

/// A page may have several kinds, and the other formats have one.
Result<PageContent> merge_for(std::string_view format, const std::vector<RecordingPath>& files,
                              const ExportOptions& options) {
  Selection selection = options.selection;
  selection.symbols.lines |= options.source;
  if (format == "html") return merge_for_page(files, selection, options.type);
  MergeOptions merging{options.type.value_or(kCpuKind)};
  if (format == "pprof") {
    merging.extra_labels = {std::string{key::kSpanId}, std::string{key::kTraceId}};
    selection.symbols.go_lines = true;  // For go build -pgo.
  }
  auto merged = merge_selected(files, selection, merging);
  if (!merged) return merged.error();
  PageContent content;
  content.kinds.push_back({std::move(*merged), {}});
  return content;
}

Result<std::string> export_for_compiler(std::string_view format, const MergedProfile& merged,
                                        const ExportOptions& options) {
  ModuleCodes codes{options.selection.symbols.debug_dirs};
  const auto samples = find_binary_samples(merged, codes, options.binary);
  if (!samples) return samples.error();
  auto text = format == "bolt" ? bolt_profile(*samples) : llvm_sample_profile(*samples);
  if (text && options.binary.empty())
    print_message(concat("the profile is of ", samples->path, "; --binary chooses another"));
  return text;
}

Result<void> write_as(std::string_view format, PageContent content,
                      const std::vector<RecordingPath>& files, const ExportOptions& options) {
  MergedProfile& merged = content.kinds.front().merged;
  if (format == "pprof" || is_for_compiler(format)) {
    const auto bytes = format == "pprof" ? export_pprof(std::move(merged))
                                         : export_for_compiler(format, merged, options);
    if (!bytes) return bytes.error();
    return write_output(options.output, [&](const Write& write) { write(*bytes); });
  }
  const SourceOptions source{&files, options.selection.symbols.debug_dirs, options.source_dirs};
  return write_output(options.output, [&](const Write& write) {
    if (format == "folded") return write_folded(merged, write);
    write_profile_page(content, scope_of(options.selection), options.source ? &source : nullptr,
                       write);
  });
}

}  // namespace

ExitStatus run_export(const ExportOptions& options) {
  const std::string format = format_of(options);
  if (const auto checked = check_flags(format, options); !checked)
    return fail(checked.error(), ExitStatus::wrong_usage);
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

  auto selected = merge_for(format, *files, options);
  if (!selected) return fail(selected.error());
  const MergedProfile& merged = selected->kinds.front().merged;
  const ReadTotals read = merged.read;
  const ExitStatus status = read.unreadable_files == 0 ? ExitStatus::done : ExitStatus::failed;
  if (merged.batches == 0) {
    if (status == ExitStatus::failed) return status;
    if (read.batches != 0) return fail(missing_kind_error(merged));
    print_message("there is no intact batch, so the export is empty");
  }
  for (const std::string& warning : health_warnings(merged))
    print_message(concat("warning: ", warning));

  const auto written = write_as(format, std::move(*selected), *files, options);
  return written ? status : fail(written.error());
}

}  // namespace sideband::tool
