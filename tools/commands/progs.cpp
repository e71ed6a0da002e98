#include "commands/commands.hpp"
#include "live/live_agent.hpp"
#include "load/merge.hpp"
#include "util/output_file.hpp"
#include "util/stop_signals.hpp"
#include "views/program_views.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

ExitStatus print_programs(const ProgramList& programs, std::optional<Nanos> sampled, bool json,
                          bool whole_host = true) {
  if (programs.all().empty() && !json) print_message("there are no BPF programs");
  const auto written = write_standard_output(json ? programs_json(programs, sampled)
                                                  : programs_text(programs, sampled, whole_host));
  return written ? ExitStatus::done : fail(written.error());
}

Result<MergedProfile> sample_host(Nanos time) {
  const StopSignals stop;
  const auto agent = LiveAgent::start_temporary(/*counters=*/false);
  if (!agent) return agent.error();
  static_cast<void>(stop.wait(time));
  if (const auto flushed = (*agent)->flush(); !flushed) return flushed.error();
  const auto files = find_recordings({(*agent)->folder()});
  if (!files) return files.error();
  return merge_recordings(*files, kCpuKind);
}

ExitStatus show_loaded(const ProgsOptions& options) {
  auto programs = list_loaded_programs();
  if (!programs) return fail(programs.error());
  add_cached_loaders(*programs);
  if (programs->all().empty() || options.sample == Nanos{})
    return print_programs(*programs, std::nullopt, options.json);

  const auto merged = sample_host(options.sample);
  if (!merged) {
    print_message(concat("warning: no CPU shares: ", merged.error().message));
    return print_programs(*programs, std::nullopt, options.json);
  }
  for (const MergedProgram& sampled : merged->programs.all()) {
    if (programs->contains(sampled.boot_id, sampled.info))
      (*programs)[programs->add(sampled)].total = sampled.total;
  }
  return print_programs(*programs, merged->profile.duration, options.json);
}

}  // namespace

ExitStatus run_progs(const ProgsOptions& options) {
  if (options.paths.empty()) return show_loaded(options);
  const auto files = find_recordings(options.paths);
  if (!files) return fail(files.error());
  const auto selected =
      merge_selected(*files, options.selection, {.listing = ProgramListing::all_programs});
  if (!selected) return fail(selected.error());
  const MergedProfile& merged = *selected;
  if (merged.batches == 0 && merged.read.unreadable_files != 0) return ExitStatus::failed;
  if (merged.programs.all().empty() && merged.health.bpf == "off")
    print_message("the recording did not track BPF programs");
  for (const std::string& warning : program_warnings(merged))
    print_message(concat("warning: ", warning));
  const ExitStatus status = print_programs(merged.programs, merged.profile.duration, options.json,
                                           merged.any_host_sampled);
  return merged.read.unreadable_files == 0 ? status : ExitStatus::failed;
}

}  // namespace sideband::tool
