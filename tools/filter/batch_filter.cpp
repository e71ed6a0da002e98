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

/// After some samples are removed, a batch no longer describes everything that the host's BPF
/// programs did. So it loses its run counters and, without host samples, its role as the host's
/// sampler.
void forget_host_totals(Profile& batch) {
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
      summary_{flag_text(selection), {}, {}, selection.longer_than.has_value()} {
  if (selection.longer_than) long_waits_ = LongWaitFilter{files, *selection.longer_than};
  if (selection.to && selection.to->base == TimeArgument::Base::end)
    summary_.counted_back_from = range_.to + selection.to->offset;
  if (selection.from && selection.from->base == TimeArgument::Base::end)
    summary_.counted_back_from = range_.from + selection.from->offset;
  for (const Filter& filter : selection.filters) {
    const auto same = std::find_if(groups_.begin(), groups_.end(), [&](const auto& alternatives) {
      const Filter& known = alternatives.front().filter();
      return known.field == filter.field && known.key == filter.key;
    });
    (same == groups_.end() ? groups_.emplace_back() : *same).emplace_back(filter);
    summary_.filters_samples = summary_.filters_samples || !filter.selects_process();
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
  saw_batch_ = true;
  const Nanos end = end_of(batch);
  time_seen_.add(static_cast<std::uint64_t>(batch.time.count()),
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
    const Nanos error = std::min({probe.covered, probe.paused, inside, batch.duration - inside});
    if (error > Nanos{}) add_time(summary_.coverage_error[probe.name], error);
  }
  const bool shortened = selection_.longer_than && long_waits_.keep_only_long(batch, wanted);
  std::erase_if(batch.extension->memory,
                [&](const ProcessMemory& process) { return drops_process(process.pid); });
  FilterResult result = slice_batch(batch, wanted, snapshot ? TimeRange{} : range_);
  if (result == FilterResult::dropped) return result;
  if (shortened) result = FilterResult::changed;
  selected_any_ = selected_any_ || !summary_.filters_samples || !batch.samples.empty();
  if (!summary_.filters_samples && !drops_process(batch.extension->process.pid)) return result;
  forget_host_totals(batch);
  return batch.samples.empty() ? FilterResult::changed : result;
}

bool BatchFilter::drops_process(std::uint32_t pid) const {
  const std::vector<std::string> pids = selection_.patterns(Filter::Field::pid);
  return !pids.empty() && std::find(pids.begin(), pids.end(), std::to_string(pid)) == pids.end();
}

/// Every filter is tried on every batch, so that the message can name the one that matches nothing.
bool BatchFilter::match(const Profile& batch, std::vector<bool>& wanted) {
  bool process_wanted = true;
  for (std::vector<Matcher>& alternatives : groups_) {
    std::vector<bool> passed(wanted.size(),
                             alternatives.front().filter().field == Filter::Field::service);
    bool batch_passed = false;
    for (Matcher& matcher : alternatives)
      batch_passed = matcher.mark(batch, passed) || batch_passed;
    process_wanted = process_wanted && batch_passed;
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (!passed[index]) wanted[index] = false;
    }
  }
  return process_wanted;
}

Result<void> BatchFilter::check() const {
  if (!saw_batch_) return {};
  std::vector<std::string> messages;
  for (const std::vector<Matcher>& alternatives : groups_) {
    for (const Matcher& matcher : alternatives) {
      if (!matcher.has_matched()) messages.push_back(matcher.no_match_message());
    }
  }
  if (selected_any_) {
    for (const std::string& text : messages) print_message(concat("warning: ", text));
    return {};
  }
  if ((selection_.from || selection_.to) && !range_matched_) {
    messages.push_back(concat(
        flag_text(Selection{selection_.from, selection_.to, {}}),
        " matches nothing; the recording has ", format_time(Nanos{time_seen_.size()}), " from ",
        format_utc(Nanos{time_seen_.start()}), " to ", format_utc(Nanos{time_seen_.end()})));
  }
  if (messages.empty() && selection_.longer_than && selection_.filters.empty())
    messages.push_back(
        concat("no wait is longer than ", format_time(*selection_.longer_than),
               "; --longer-than is for --type off_cpu, lock_wait, lock_holder and request"));
  std::string message;
  for (const std::string& text : messages) {
    message += concat(message.empty() ? "" : ". ", text);
  }
  if (!message.empty()) return Error{message};
  return Error{concat("each of ", summary_.flags, " matches something, but nothing matches all")};
}

std::string BatchFilter::identity() const {
  return concat(std::to_string(range_.from.count()), " ", std::to_string(range_.to.count()), " ",
                flag_text(Selection{{}, {}, selection_.filters, {}, selection_.longer_than}));
}

}  // namespace sideband::tool
