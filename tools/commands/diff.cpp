#include "commands/commands.hpp"
#include "load/merge.hpp"
#include "util/output_file.hpp"
#include "views/diff/diff_views.hpp"
#include "views/diff/shared_blocks.hpp"
#include "views/headings.hpp"
#include "views/page/page.hpp"

namespace sideband::tool {
namespace {

/// In shares, steady memory would seem to shrink beside a leak.
Normalize normalize_of(const DiffOptions& options) {
  if (options.normalize.empty())
    return is_snapshot(options.type) ? Normalize::none : Normalize::share;
  if (options.normalize == "time") return Normalize::time;
  return options.normalize == "none" ? Normalize::none : Normalize::share;
}

Result<MergedProfile> merge_side(std::string_view side, const std::vector<RecordingPath>& files,
                                 const std::optional<Selection>& times,
                                 const DiffOptions& options) {
  const Selection& timed = times ? *times : options.selection;
  auto merged = merge_selected(files,
                               {timed.from, timed.to, options.selection.filters,
                                options.selection.symbols, options.selection.longer_than},
                               {.kind = options.type, .allow_no_samples = true});
  if (merged && merged->batches != 0) return merged;
  return Error{concat(side, ": ", (merged ? missing_kind_error(*merged) : merged.error()).message)};
}

Result<void> write_comparison(const Comparison& comparison, const DiffOptions& options) {
  if (!options.html.empty()) {
    auto written =
        write_output(options.html, [&](const Write& write) { write_diff_page(comparison, write); });
    if (!written || options.html == "-") return written;
  }
  return write_standard_output(
      options.json ? diff_json(comparison, options.top)
                   : diff_text(comparison, {options.top, output_width(), options.full_names}));
}

}  // namespace

ExitStatus run_diff(const DiffOptions& options) {
  if (options.after.empty() && !(options.before_times && options.after_times)) {
    return fail({"diff needs two recordings, or one with --before FROM..TO and --after FROM..TO"},
                ExitStatus::wrong_usage);
  }
  if (is_snapshot(options.type) && normalize_of(options) == Normalize::time) {
    return fail({concat("--type ", options.type.name,
                        " is a snapshot and has no rate; use --normalize share or none")},
                ExitStatus::wrong_usage);
  }
  const auto earlier = find_recordings({options.before});
  if (!earlier) return fail(earlier.error());
  const auto later = options.after.empty() ? earlier : find_recordings({options.after});
  if (!later) return fail(later.error());
  if (would_overwrite_recording(options.html, *earlier) ||
      would_overwrite_recording(options.html, *later)) {
    return fail({concat("--html ", options.html, " names a recording; choose another file")},
                ExitStatus::wrong_usage);
  }

  auto before = merge_side("before", *earlier, options.before_times, options);
  if (!before) return fail(before.error());
  auto after = merge_side("after", *later, options.after_times, options);
  if (!after) return fail(after.error());
  if (!before->unmatched.empty() && !after->unmatched.empty())
    return fail({concat("before: ", before->unmatched, ". After: ", after->unmatched)});
  if (normalize_of(options) == Normalize::time &&
      std::min(before->profile.duration, after->profile.duration) == Nanos{})
    return fail({"one side does not say how long it lasted; use --normalize share or none"});
  if (is_snapshot(options.type) && options.after.empty()) {
    const bool is_forwards = before->ended <= after->ended;
    SharedBlocks::discount(*earlier, is_forwards ? *before : *after,
                           is_forwards ? *after : *before);
  }

  const auto written = write_comparison(
      compare(*before, *after, normalize_of(options), scope_of(options.selection)), options);
  if (!written) return fail(written.error());
  return before->read.unreadable_files + after->read.unreadable_files == 0 ? ExitStatus::done
                                                                           : ExitStatus::failed;
}

}  // namespace sideband::tool
