#include <algorithm>

#include "commands/commands.hpp"
#include "filter/patterns.hpp"
#include "load/merge.hpp"
#include "sideband/detail/config/values.hpp"
#include "util/numbers.hpp"
#include "util/output_file.hpp"
#include "views/annotation/annotation.hpp"
#include "views/annotation/native_annotation.hpp"
#include "views/headings.hpp"
#include "views/kind_words.hpp"
#include "views/program_views.hpp"

namespace sideband::tool {
namespace {

bool is_named(const MergedProgram& program, std::string_view wanted) {
  const ProgramInfo& info = program.info;
  if (wanted.starts_with("bpf:")) wanted.remove_prefix(4);
  const std::string id = std::to_string(raw(info.id));
  return !wanted.empty() &&
         (wanted == info.name || wanted == info.kernel_name || wanted == id ||
          lowercase(wanted) == info.tag || wanted == concat(id, "@", program.boot_id));
}

/// Program ids are unique only within one boot, so the boot's id is added if there are several.
void list_choices(const std::vector<const MergedProgram*>& choices) {
  constexpr std::size_t kMaxListed = 20;
  const bool one_boot = std::all_of(choices.begin(), choices.end(), [&](const auto* at) {
    return at->boot_id == choices.front()->boot_id;
  });
  for (std::size_t index = 0; index < std::min(choices.size(), kMaxListed); ++index) {
    const MergedProgram& program = *choices[index];
    print_message(
        concat("  ", std::to_string(raw(program.info.id)),
               one_boot ? "" : concat("@", program.boot_id), "  ", program.info.name, "  tag ",
               program.info.tag, "  ", format_time(program.total.time()),
               program.loader ? concat("  loaded by ", process_label(*program.loader)) : ""));
  }
  if (choices.size() > kMaxListed) print_message("  and more: see sideband progs");
}

std::vector<const MergedProgram*> programs_named(const MergedProfile& merged,
                                                 const std::string& wanted) {
  std::vector<const MergedProgram*> matches = by_cost(merged.programs);
  std::erase_if(matches, [&](const MergedProgram* program) { return !is_named(*program, wanted); });
  return matches;
}

ExitStatus print_annotation(const Annotation& annotation, const MergedProfile& merged,
                            const AnnotateOptions& options) {
  for (const std::string& warning : annotation.warnings)
    print_message(concat("warning: ", warning));
  const auto written = write_standard_output(options.json ? annotation_json(annotation)
                                                          : annotation_text(annotation));
  if (!written) return fail(written.error());
  return merged.read.unreadable_files == 0 ? ExitStatus::done : ExitStatus::failed;
}

ExitStatus annotate_program(const MergedProfile& merged,
                            const std::vector<const MergedProgram*>& matches,
                            const std::vector<RecordingPath>& files,
                            const AnnotateOptions& options) {
  if (matches.size() > 1) {
    print_message(concat(options.name, " is ambiguous; choose one by its id:"));
    list_choices(matches);
    return ExitStatus::failed;
  }
  const MergedProgram& program = *matches.front();
  if (program.total.samples == 0 && merged.selection)
    return fail({concat(program.info.name, " has no samples under ", merged.selection->flags)});
  if (program.total.samples == 0) {
    return fail({concat(
        program.info.name, " was never sampled, so the recording does not hold its code",
        may_run_with_interrupts_off(program.info) ? "; it may run with interrupts off" : "")});
  }
  const CodeListing listed = options.xlated ? CodeListing::xlated : CodeListing::machine;
  return print_annotation(
      annotate(merged, program, files, options.source ? CodeListing::none : listed,
               options.source_dirs),
      merged, options);
}

/// A whole name wins over a part of one. `MODULE!NAME` tells apart those that several modules have.
std::vector<FunctionRow> functions_named(const std::vector<FunctionRow>& all,
                                         const std::string& wanted) {
  for (const int looseness : {0, 1, 2}) {
    std::vector<FunctionRow> matches;
    std::copy_if(all.begin(), all.end(), std::back_inserter(matches), [&](const FunctionRow& row) {
      if (row.kind == CodeKind::bpf) return false;
      if (looseness == 0) return wanted == row.name || wanted == concat(row.module, "!", row.name);
      return looseness == 1 ? concat("::", brief_name(row.name)).ends_with("::" + wanted)
                            : matches_function(wanted, row.name);
    });
    if (!matches.empty()) return matches;
  }
  return {};
}

void list_functions(const MergedProfile& merged, std::vector<FunctionRow> choices,
                    bool with_modules) {
  choices.resize(std::min<std::size_t>(choices.size(), 10));
  sort_rows(choices, [](const FunctionRow& row) { return row.total.weight; });
  for (const FunctionRow& row : choices) {
    const std::string brief = brief_name(row.name);
    const bool is_enough =
        std::count_if(choices.begin(), choices.end(),
                      [&](const FunctionRow& at) { return brief_name(at.name) == brief; }) == 1;
    print_message(concat("  ", with_modules && !is_enough ? row.module + "!" : "",
                         is_enough ? brief : row.name, "  ",
                         format_weight(merged.kind, row.total.weight)));
  }
}

ExitStatus annotate_function(const MergedProfile& merged, const AnnotateOptions& options) {
  const Scope scope = scope_of(options.selection);
  const Summary summary = summarize(merged, scope);
  const std::vector<FunctionRow> matches = functions_named(summary.functions, options.name);
  if (matches.size() != 1) {
    print_message(matches.empty()
                      ? concat(has_to_do_with_bpf(merged)
                                   ? "no sampled function or BPF program has the name, id or tag "
                                   : "no sampled function has the name ",
                               options.name, "; there are:")
                      : concat(options.name, " is ambiguous; choose one of:"));
    list_functions(merged, matches.empty() ? summary.functions : matches, !matches.empty());
    if (matches.empty() && has_to_do_with_bpf(merged)) list_choices(by_cost(merged.programs));
    return ExitStatus::failed;
  }
  if (options.xlated) return fail({"--xlated is for BPF programs"}, ExitStatus::wrong_usage);

  FrameTable frames{FrameTable::Match::same_module};
  FrameStacks stacks = frames.add(merged);
  std::vector<bool> is_wanted;
  for (const NamedFrame& frame : frames.all())
    is_wanted.push_back(frame.name == matches[0].name && frame.module == matches[0].module);
  std::map<FunctionSite, Cost> sites;
  for (const Sample& sample : merged.profile.samples) {
    bool is_done = scope_of(merged.profile, sample) != scope;  // Recursion counts once, innermost.
    for_each_site(merged, frames, sample, stacks.of(sample),
                  [&](std::uint32_t frame, const FunctionSite& site, bool is_self) {
                    if (is_wanted[frame] && !std::exchange(is_done, true))
                      (is_self ? sites[site].self : sites[site].helpers) += amount_of(sample);
                  });
  }
  NativeAnnotator annotator{merged, options.selection.symbols.debug_dirs, options.source_dirs};
  return print_annotation(
      annotator.annotate(matches[0], sites,
                         options.source ? CodeListing::none : CodeListing::machine),
      merged, options);
}

}  // namespace

ExitStatus run_annotate(const AnnotateOptions& options) {
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  // Reading debug info is slow, and BPF programs need none.
  Selection selection = options.selection;
  for (const bool native : {false, true}) {
    if (!native && !is_cpu(options.type.id)) continue;
    selection.symbols.lines |= native;
    const auto merged =
        merge_selected(*files, selection, {options.type, ProgramListing::all_programs});
    if (!merged) return fail(merged.error());
    if (merged->batches == 0 && merged->read.unreadable_files != 0) break;
    if (merged->batches == 0) return fail(missing_kind_error(*merged));
    if (native) return annotate_function(*merged, options);
    if (const auto matches = programs_named(*merged, options.name); !matches.empty())
      return annotate_program(*merged, matches, *files, options);
  }
  return ExitStatus::failed;
}

}  // namespace sideband::tool
