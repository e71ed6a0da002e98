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

/// The slow ones are the last hundredth, and the typical ones the middle half.
void SlowRequests::classify(Group& group, std::vector<Request*>& requests) {
  std::sort(requests.begin(), requests.end(),
            [](const Request* left, const Request* right) { return left->length < right->length; });
  for (const Request* request : requests) group.count += request->weight;
  double before = 0;
  for (Request* request : requests) {
    const double from = before / group.count;
    const double to = (before += request->weight) / group.count;
    if (from < 0.5) group.marks[0] = request->length;
    if (from < 0.99) group.marks[1] = request->length;
    group.marks[2] = request->length;
    if (to > 0.25 && from < 0.75) request->kind = Class::typical;
    if (from >= 0.99 || request == requests.back()) request->kind = Class::slow;
    if (request->kind == Class::other) continue;
    group.counts[raw(request->kind)] += request->weight;
    group.lengths[raw(request->kind)] +=
        request->weight * static_cast<double>(request->length.count());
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
  return time <= request.start + request.length && request.kind != Class::other ? &request
                                                                                : nullptr;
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
      groups_[request->group].places[place_of(sample)][raw(request->kind)] +=
          request->weight * static_cast<double>(length);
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
  group.places[wait.place][raw(request.kind)] += request.weight * length;
  if (is_short) group.short_waits[wait.place][raw(request.kind)] += request.weight * length;
  if (wait.length <= request.longest_wait_length) return;
  request.longest_wait = wait.place;
  request.longest_wait_length = wait.length;
}

/// The time that nothing explains goes to the short waits that were not sampled, as far as the
/// sampled ones suggest that there were any.
std::vector<SlowRequests::Row> SlowRequests::rows_of(const Group& group) const {
  constexpr double kLeeway = 4;
  auto places = group.places;
  for (const std::size_t kind : {std::size_t{0}, std::size_t{1}}) {
    double rest = group.lengths[kind];
    for (const auto& [place, sums] : group.places) rest = std::max(rest - sums[kind], 0.0);
    std::map<Place, double> unsampled;
    double all = 0;
    for (const auto& [place, sums] : group.short_waits) {
      const auto [total, sampled] = short_waits_.at(place);
      all += unsampled[place] = sums[kind] * (total / sampled - 1);
    }
    const double scale = all > 0 ? std::min(rest / all, kLeeway) : 0;
    for (const auto& [place, time] : unsampled) places[place][kind] += scale * time;
    places[{"[not sampled]", "either"}][kind] = std::max(rest - scale * all, 0.0);
  }
  std::vector<Row> rows;
  for (const auto& [place, sums] : places) {
    if (sums[0] + sums[1] >= 1)
      rows.push_back(
          {place,
           {sums[0] / std::max(group.counts[0], 1.0), sums[1] / std::max(group.counts[1], 1.0)}});
  }
  std::stable_sort(rows.begin(), rows.end(), [](const Row& left, const Row& right) {
    return left.mean[0] - left.mean[1] > right.mean[0] - right.mean[1];
  });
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
    const std::vector<Row> rows = rows_of(*group);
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
            {"places", rows_json(rows_of(*group), rows, row_json)}};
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
