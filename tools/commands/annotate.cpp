#include <algorithm>
#include <filesystem>

#include "commands/commands.hpp"
#include "load/merge.hpp"
#include "sideband/detail/config/values.hpp"
#include "util/numbers.hpp"
#include "util/output_file.hpp"
#include "views/annotation/annotation.hpp"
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

const MergedProgram* choose_program(const MergedProfile& merged, const std::string& wanted) {
  const std::vector<const MergedProgram*> all = by_cost(merged.programs);
  std::vector<const MergedProgram*> matches = all;
  std::erase_if(matches, [&](const MergedProgram* program) { return !is_named(*program, wanted); });
  if (matches.size() == 1) return matches.front();
  if (all.empty()) {
    print_message("the recording has no BPF programs");
  } else {
    print_message(matches.empty()
                      ? concat("no program has the name, id or tag ", wanted, "; there are:")
                      : concat(wanted, " is ambiguous; choose one by its id:"));
  }
  list_choices(matches.empty() ? all : matches);
  return nullptr;
}

}  // namespace

ExitStatus run_annotate(const AnnotateOptions& options) {
  for (const std::string& folder : options.source_dirs) {
    std::error_code problem;
    if (!std::filesystem::is_directory(folder, problem)) {
      return fail({concat("--source-dir ", folder, " is not a folder")}, ExitStatus::wrong_usage);
    }
  }
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  const auto selected =
      merge_selected(*files, options.selection, {.listing = ProgramListing::all_programs});
  if (!selected) return fail(selected.error());
  const MergedProfile& merged = *selected;
  if (merged.batches == 0 && merged.read.unreadable_files != 0) return ExitStatus::failed;
  const MergedProgram* const program = choose_program(merged, options.program);
  if (program == nullptr) return ExitStatus::failed;
  if (program->total.samples == 0 && merged.selection) {
    return fail({concat(program->info.name, " has no samples under ", merged.selection->flags)});
  }
  if (program->total.samples == 0) {
    return fail({concat(
        program->info.name, " was never sampled, so the recording does not hold its code",
        may_run_with_interrupts_off(program->info) ? "; it may run with interrupts off" : "")});
  }

  const CodeListing listed = options.xlated ? CodeListing::xlated : CodeListing::machine;
  const Annotation annotation = annotate(
      merged, *program, *files, options.source ? CodeListing::none : listed, options.source_dirs);
  for (const std::string& warning : annotation.warnings)
    print_message(concat("warning: ", warning));
  const auto written = write_standard_output(options.json ? annotation_json(annotation)
                                                          : annotation_text(annotation));
  if (!written) return fail(written.error());
  return merged.read.unreadable_files == 0 ? ExitStatus::done : ExitStatus::failed;
}

}  // namespace sideband::tool
