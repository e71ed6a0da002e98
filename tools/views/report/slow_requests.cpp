#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "views/report/slow_requests.hpp"

namespace sideband::tool {

void SlowRequests::add_requests(const Profile& batch, const TimeRange& range) {
  const ProcessInfo& process = batch.extension->process;
  for_each_entry(batch, [&](const TimedEntry& entry) {
    if (!range.overlaps(entry.time - entry.wait, entry.wait) || ++count_ > kMaxRequests) return;
    const Sample& sample = batch.samples[entry.sample];
    std::string name = grouping_.label == kPidLabel ? std::to_string(process.pid) : "";
    if (grouping_.label == kServiceLabel) name = process.service;
    const auto [number, is_new] = group_numbers_.try_emplace(
        find_label(batch, sample, grouping_.label).value_or(name), groups_.size());
    if (is_new) groups_.push_back({number->first});
    threads_[{batch.extension->instance, thread_of(batch, sample)}].push_back(
        {number->second, entry.time - entry.wait, entry.wait,
         static_cast<double>(stands_for(batch, sample)),
         std::string{batch.label(sample, key::kSpanId)}});
  });
}

Result<void> SlowRequests::classify() {
  if (count_ > kMaxRequests)
    return Error{concat("there are more than ", std::to_string(kMaxRequests),
                        " requests; select fewer with --from, --to or --label")};
  std::vector<std::vector<Request*>> members(groups_.size());
  for (auto& [thread, requests] : threads_) {
    std::sort(requests.begin(), requests.end(),
              [](const Request& left, const Request& right) { return left.start < right.start; });
    for (Request& request : requests) members[request.group].push_back(&request);
  }
  for (std::size_t index = 0; index < groups_.size(); ++index)
    classify(groups_[index], members[index]);
  return {};
}

void SlowRequests::add(std::array<double, 2>& sums, const Request& request, double nanos) noexcept {
  for (const Class which : {kSlow, kTypical})
    sums[which] += request.is_in[which] ? request.weight * nanos : 0;
}

/// The slow ones are the last hundredth, and the typical ones the middle half. A sample makes its
/// request a little longer, which must not move it into or out of that half.
void SlowRequests::classify(Group& group, std::vector<Request*>& requests) {
  constexpr Nanos kSampleCost = std::chrono::microseconds{100};
  std::sort(requests.begin(), requests.end(),
            [](const Request* left, const Request* right) { return left->length < right->length; });
  for (const Request* request : requests) group.count += request->weight;
  double before = 0;
  std::array<Nanos, 2> quartiles{};
  for (Request* request : requests) {
    const double from = before / group.count;
    before += request->weight;
    if (from < 0.5) group.marks[0] = request->length;
    if (from < 0.99) group.marks[1] = request->length;
    group.marks[2] = request->length;
    if (from <= 0.25) quartiles[0] = request->length;
    if (from < 0.75) quartiles[1] = request->length;
    request->is_in[kSlow] = from >= 0.99 || request == requests.back();
  }
  for (Request* request : requests) {
    request->is_in[kTypical] = request->length >= quartiles[0] - kSampleCost &&
                               request->length - kSampleCost <= quartiles[1];
    add(group.counts, *request, 1);
    add(group.lengths, *request, static_cast<double>(request->length.count()));
  }
}

SlowRequests::Request* SlowRequests::request_of(const Profile& batch, const TimedEntry& entry) {
  const auto thread =
      threads_.find({batch.extension->instance, thread_of(batch, batch.samples[entry.sample])});
  if (thread == threads_.end()) return nullptr;
  const Nanos time = entry.time - entry.wait / 2;
  const auto after = std::partition_point(thread->second.begin(), thread->second.end(),
                                          [&](const Request& at) { return at.start <= time; });
  if (after == thread->second.begin()) return nullptr;
  Request& request = *(after - 1);
  return time <= request.start + request.length ? &request : nullptr;
}

void SlowRequests::add_time(const Profile& batch) {
  const bool on_cpu = is_cpu(batch.extension->kind);
  BatchPlaces places{batch};
  const auto place_of = [&](const Sample& sample) {
    const std::vector<std::string> functions = places.functions(sample, 1);
    return Place{functions.empty() ? "" : functions.front(),
                 on_cpu ? "on the CPU" : batch.label(sample, key::kWait)};
  };
  if (on_cpu) {
    return for_each_entry(batch, [&](const TimedEntry& entry) {
      const Sample& sample = batch.samples[entry.sample];
      const Request* const request = request_of(batch, entry);
      if (request == nullptr) return;
      const std::int64_t length =
          sample.values.back() / std::max<std::int64_t>(sample.values.front(), 1);
      add(groups_[request->group].cpu[place_of(sample)], *request, static_cast<double>(length));
    });
  }
  for (const Sample& sample : batch.samples) {
    if (is_estimate(batch, sample))
      short_waits_[place_of(sample)][0] += static_cast<double>(sample.values.back());
  }
  const auto add_part = [&](Wait& wait, const TimedEntry& entry) {
    wait = {request_of(batch, entry), place_of(batch.samples[entry.sample]),
            wait.length + entry.wait};
  };
  joiner_.read(batch, add_part, [&](const Wait& wait) { add_wait(wait); });
}

void SlowRequests::finish() {
  joiner_.finish([&](const Wait& wait) { add_wait(wait); });
}

void SlowRequests::add_wait(const Wait& wait) {
  const bool is_short = wait.length < std::chrono::milliseconds{5};
  const auto length = static_cast<double>(wait.length.count());
  for (double& sum : short_waits_[wait.place]) sum += is_short ? length : 0;
  if (wait.request == nullptr) return;
  Request& request = *wait.request;
  Group& group = groups_[request.group];
  add(group.measured[wait.place], request, length);
  if (is_short) add(group.short_waits[wait.place], request, length);
  if (wait.length <= request.longest_wait_length) return;
  request.longest_wait = wait.place;
  request.longest_wait_length = wait.length;
}

/// The estimates are fitted to the time that the measured waits leave. What is missing goes to the
/// short waits, as far as the sampled ones suggest that there were any. What is too much comes off
/// the part that exceeds the `usual` times: among requests that are alike, the slowest are mostly
/// those that a sample has held up, and each of those samples stands for a whole period.
std::map<SlowRequests::Place, double> SlowRequests::estimates(
    const Group& group, Class which, const std::map<Place, double>& usual) const {
  constexpr double kLeeway = 3;
  const double count = std::max(group.counts[which], 1.0);
  double room = group.lengths[which] / count;
  for (const auto& [place, sums] : group.measured) room = std::max(room - sums[which] / count, 0.0);

  std::map<Place, double> times;
  double waits = 0;
  for (const auto& [place, sums] : group.short_waits) {
    const auto [total, sampled] = short_waits_.at(place);
    waits += times[place] = sums[which] / count * (total / sampled - 1);
  }
  double all = waits;
  for (const auto& [place, sums] : group.cpu) all += sums[which] / count;
  const double more = waits > 0 ? std::clamp((room - all) / waits, 0.0, kLeeway) : 0;
  for (auto& [place, time] : times) time *= 1 + more;
  for (const auto& [place, sums] : group.cpu) times[place] += sums[which] / count;
  if (all <= room) {
    times[{"[not sampled]", "either"}] = std::max(room - all - more * waits, 0.0);
    return times;
  }

  const auto usual_part = [&](const Place& place, double time) {
    return usual.contains(place) ? std::min(time, usual.at(place)) : 0;
  };
  double base = 0;
  for (const auto& [place, time] : times) base += usual_part(place, time);
  for (auto& [place, time] : times) {
    const double part = usual_part(place, time);
    time = base > room ? part * room / base : part + (time - part) * (room - base) / (all - base);
  }
  return times;
}

std::vector<SlowRequests::Row> SlowRequests::rows_of(const Group& group, std::size_t most) const {
  const std::map<Place, double> typical = estimates(group, kTypical, {});
  Times means;
  for (const Class which : {kSlow, kTypical}) {
    for (const auto& [place, time] : which == kSlow ? estimates(group, kSlow, typical) : typical)
      means[place][which] = time;
    for (const auto& [place, sums] : group.measured)
      means[place][which] += sums[which] / std::max(group.counts[which], 1.0);
  }
  std::vector<Row> rows;
  for (const auto& [place, mean] : means) {
    if (mean[kSlow] + mean[kTypical] >= 1) rows.push_back({place, mean});
  }
  const auto sort_by = [](std::span<Row> part, auto size) {
    std::stable_sort(part.begin(), part.end(), [&](const Row& left, const Row& right) {
      return size(left.mean) > size(right.mean);
    });
  };
  sort_by(rows, [](const auto& mean) { return std::max(mean[kSlow], mean[kTypical]); });
  sort_by(std::span{rows}.first(std::min(most, rows.size())),
          [](const auto& mean) { return mean[kSlow] - mean[kTypical]; });
  return rows;
}

std::vector<const SlowRequests::Group*> SlowRequests::slowest_groups() const {
  std::vector<const Group*> sorted;
  sorted.reserve(groups_.size());
  for (const Group& group : groups_) sorted.push_back(&group);
  std::stable_sort(sorted.begin(), sorted.end(), [](const Group* left, const Group* right) {
    return left->marks[2] > right->marks[2];
  });
  return sorted;
}

std::vector<const SlowRequests::Request*> SlowRequests::slowest_requests(std::size_t most) const {
  std::vector<const Request*> sorted;
  for (const auto& [thread, requests] : threads_) {
    for (const Request& request : requests) sorted.push_back(&request);
  }
  std::stable_sort(sorted.begin(), sorted.end(), [](const Request* left, const Request* right) {
    return left->length > right->length;
  });
  sorted.resize(std::min(sorted.size(), most));
  return sorted;
}

std::string SlowRequests::text(const TextLayout& layout) const {
  using Fit = Table::Fit;
  const std::size_t most = layout.rows.value_or(5);
  const auto time = [](double nanos) {
    return format_time(Nanos{static_cast<std::int64_t>(std::min(nanos, 0x1p62))});
  };
  const auto name_of = [](const Group& group) {
    return group.name.empty() ? "(none)" : group.name;
  };
  std::vector<const Group*> groups = slowest_groups();
  groups.resize(std::min(groups.size(), most));

  Table overview{{{"requests", Fit::number},
                  {"median", Fit::number},
                  {"99%", Fit::number},
                  {"longest", Fit::number},
                  {printable(grouping_.title), layout.fit(Fit::text)}}};
  for (const Group* group : groups)
    overview.add({fixed(group->count, 0), format_time(group->marks[0]),
                  format_time(group->marks[1]), format_time(group->marks[2]), name_of(*group)});
  std::string text = concat(
      "\n",
      wrap(table_title("By " + grouping_.title, groups.size(), groups_.size()), "", layout.width),
      overview.render(layout.width));

  for (const Group* group : groups) {
    Table table{{{"slowest 1%", Fit::number},
                 {"typical", Fit::number},
                 {"how", Fit::whole},
                 {"function", layout.fit(Fit::function)}}};
    const std::vector<Row> rows = rows_of(*group, most);
    const std::size_t shown = std::min(rows.size(), most);
    for (const Row& row : std::span{rows}.first(shown))
      table.add(
          {"~" + time(row.mean[0]), "~" + time(row.mean[1]), row.place.second, row.place.first});
    text += concat("\n",
                   wrap(table_title(concat("Mean time in a request with ", grouping_.title, " ",
                                           name_of(*group)),
                                    shown, rows.size()),
                        "", layout.width),
                   table.render(layout.width));
  }

  Table slowest{{{"time", Fit::number},
                 {"began (UTC)", Fit::whole},
                 {"span_id", Fit::whole},
                 {printable(grouping_.title), Fit::text},
                 {"longest wait", Fit::number},
                 {"in", layout.fit(Fit::function)}}};
  for (const Request* request : slowest_requests(most)) {
    slowest.add({format_time(request->length), format_time_of_day(request->start), request->span,
                 name_of(groups_[request->group]),
                 request->longest_wait ? format_time(request->longest_wait_length) : "",
                 request->longest_wait.value_or(Place{}).first});
  }
  return concat(text, "\nSlowest requests\n", slowest.render(layout.width));
}

Json SlowRequests::json(std::optional<std::size_t> rows) const {
  const auto row_json = [](const Row& row) -> Json {
    return {{"function", row.place.first},
            {"how", row.place.second},
            {"slow_ns", row.mean[0]},
            {"typical_ns", row.mean[1]}};
  };
  const auto group_json = [&](const Group* group) -> Json {
    return {{"value", group->name},
            {"requests", group->count},
            {"median_ns", group->marks[0].count()},
            {"p99_ns", group->marks[1].count()},
            {"longest_ns", group->marks[2].count()},
            {"places", rows_json(rows_of(*group, rows.value_or(SIZE_MAX)), rows, row_json)}};
  };
  const auto request_json = [&](const Request* request) -> Json {
    return {{"length_ns", request->length.count()},
            {"start_unix_ns", request->start.count()},
            {"span_id", request->span},
            {"value", groups_[request->group].name},
            {"longest_wait_ns", request->longest_wait_length.count()},
            {"longest_wait_in", request->longest_wait.value_or(Place{}).first}};
  };
  return {{"by", grouping_.title},
          {"groups", rows_json(slowest_groups(), rows, group_json)},
          {"slowest", rows_json(slowest_requests(rows.value_or(100)), rows, request_json)}};
}

}  // namespace sideband::tool
