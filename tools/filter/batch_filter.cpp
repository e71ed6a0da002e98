#include "filter/batch_filter.hpp"

#include <algorithm>

#include "model/samples.hpp"
#include "util/numbers.hpp"

namespace sideband::tool {
namespace {

TimeRange resolve_range(const std::vector<RecordingPath>& files, const Selection& selection) {
  const auto is_relative = [](const std::optional<TimeArgument>& argument) {
    return argument && argument->base != TimeArgument::Base::epoch;
  };
  const TimeRange recording =
      is_relative(selection.from) || is_relative(selection.to) ? time_spanned(files) : TimeRange{};
  TimeRange range;
  if (selection.from) range.from = selection.from->within(recording);
  if (selection.to) range.to = selection.to->within(recording);
  return range;
}

/// Once samples were picked, a batch no longer stands for all that the host's programs did.
void disown_host(Profile& batch) {
  Extension& extension = *batch.extension;
  for (ProgramRecord& program : extension.programs) program.counters.reset();
  extension.health.bpf_counters = false;
  const bool has_host = std::any_of(batch.samples.begin(), batch.samples.end(),
                                    [&](const Sample& at) { return is_of_host(batch, at); });
  if (extension.health.bpf != "host" || has_host) return;
  extension.health.bpf = "self";
  extension.health.host_sampler.clear();
}

}  // namespace

BatchFilter::BatchFilter(const std::vector<RecordingPath>& files, const Selection& selection)
    : selection_{selection},
      range_{resolve_range(files, selection)},
      summary_{flag_text(selection), {}, {}} {
  for (const Filter& filter : selection.filters) {
    const auto same = std::find_if(demands_.begin(), demands_.end(), [&](const auto& demand) {
      const Filter& known = demand.front().filter();
      return known.field == filter.field && known.key == filter.key;
    });
    (same == demands_.end() ? demands_.emplace_back() : *same).emplace_back(filter);
    summary_.picks_samples = summary_.picks_samples || !filter.names_process();
  }
}

bool BatchFilter::includes_snapshot(const Profile& batch) const noexcept {
  return range_.from < end_of(batch) && end_of(batch) <= range_.to;
}

void BatchFilter::add_to_whole(const Profile& batch) {
  for (const Sample& sample : batch.samples) {
    (is_of_host(batch, sample) ? summary_.whole_host : summary_.whole_service) += amount_of(sample);
  }
}

FilterResult BatchFilter::select(Profile& batch, Aggregation aggregation) {
  met_any_ = true;
  const Nanos end = end_of(batch);
  time_met_.add(static_cast<std::uint64_t>(batch.time.count()),
                static_cast<std::uint64_t>(end.count()));
  const bool snapshot = aggregation == Aggregation::snapshot;
  const bool in_range = snapshot ? includes_snapshot(batch)
                                 : std::max(batch.time, range_.from) < std::min(end, range_.to);
  range_matched_ = range_matched_ || in_range;
  if (!snapshot || in_range) add_to_whole(batch);

  std::vector<bool> wanted(batch.samples.size(), true);
  if (!match(batch, wanted) || range_.from >= range_.to || (snapshot && !in_range))
    return FilterResult::dropped;
  const Nanos inside = std::min(end, range_.to) - std::max(batch.time, range_.from);
  for (const ProbeRecord& probe : batch.extension->probes) {
    const Nanos doubt = std::min({probe.covered, probe.paused, inside, batch.duration - inside});
    if (doubt > Nanos{}) add_time(summary_.doubtful_coverage[probe.name], doubt);
  }
  const FilterResult kept = slice_batch(batch, wanted, snapshot ? TimeRange{} : range_);
  if (kept == FilterResult::dropped) return kept;
  selected_any_ = selected_any_ || !summary_.picks_samples || !batch.samples.empty();
  if (!summary_.picks_samples) return kept;
  disown_host(batch);
  return batch.samples.empty() ? FilterResult::changed : kept;
}

/// Every filter sees every batch, so that each can say whether it is the one that matches nothing.
bool BatchFilter::match(const Profile& batch, std::vector<bool>& wanted) {
  bool process_wanted = true;
  for (std::vector<Matcher>& demand : demands_) {
    std::vector<bool> passed(wanted.size(), demand.front().filter().names_process());
    bool batch_passed = false;
    for (Matcher& matcher : demand) batch_passed = matcher.mark(batch, passed) || batch_passed;
    process_wanted = process_wanted && batch_passed;
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (!passed[index]) wanted[index] = false;
    }
  }
  return process_wanted;
}

Result<void> BatchFilter::check() const {
  if (!met_any_) return {};
  std::vector<std::string> complaints;
  for (const std::vector<Matcher>& demand : demands_) {
    for (const Matcher& matcher : demand) {
      if (!matcher.has_matched()) complaints.push_back(matcher.complaint());
    }
  }
  if (selected_any_) {
    for (const std::string& complaint : complaints) print_message(concat("warning: ", complaint));
    return {};
  }
  if ((selection_.from || selection_.to) && !range_matched_) {
    complaints.push_back(concat(
        flag_text(Selection{selection_.from, selection_.to, {}}),
        " matches nothing; the recording has ", format_time(Nanos{time_met_.size()}), " from ",
        format_utc(Nanos{time_met_.start()}), " to ", format_utc(Nanos{time_met_.end()})));
  }
  std::string message;
  for (const std::string& complaint : complaints) {
    message += concat(message.empty() ? "" : ". ", complaint);
  }
  if (!message.empty()) return Error{message};
  return Error{concat("each of ", summary_.flags, " matches something, but nothing matches all")};
}

std::string BatchFilter::identity() const {
  return concat(std::to_string(range_.from.count()), " ", std::to_string(range_.to.count()), " ",
                flag_text(Selection{{}, {}, selection_.filters}));
}

}  // namespace sideband::tool
