#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "util/numbers.hpp"
#include "views/batch_places.hpp"
#include "views/json.hpp"
#include "views/table.hpp"

namespace sideband::tool {

/// How the live memory of each stack has changed over the selected snapshots.
class HeapTrend {
 public:
  /// Each agent's snapshots come in order.
  void add(const Profile& snapshot) {
    History& history = agents_[snapshot.extension->instance];
    if (history.is_last_spare) history.points.pop_back();
    history.is_last_spare = history.seen++ % history.stride != 0;
    Point& point = history.points.emplace_back(Point{end_of(snapshot), {}});
    BatchPlaces places{snapshot};
    for (const Sample& sample : snapshot.samples) {
      const std::size_t stack =
          stacks_.try_emplace(places.functions(sample, kDepth), stacks_.size()).first->second;
      point.bytes[stack] += static_cast<double>(sample.values.back());
    }
    if (history.points.size() <= 2 * kSteps || history.is_last_spare) return;
    std::size_t index = 0;
    std::erase_if(history.points, [&](const Point& /*point*/) { return index++ % 2 != 0; });
    history.stride *= 2;
  }

  void finish() {
    std::set<Nanos> times;
    for (const auto& [instance, history] : agents_) {
      for (const Point& point : history.points) times.insert(point.time);
    }
    if (times.size() < 2) return;
    const std::vector<Nanos> all{times.begin(), times.end()};
    const std::size_t count = std::min(all.size(), kSteps);
    for (std::size_t step = 0; step < count; ++step)
      times_.push_back(all[step * (all.size() - 1) / (count - 1)]);
    for (const auto& [functions, stack] : stacks_) {
      Row row{functions, {}, 0};
      for (const Nanos time : times_) row.bytes.push_back(bytes_at(stack, time));
      row.growth = median_slope(row.bytes);
      if (row.growth >= 1) rows_.push_back(std::move(row));
    }
    std::stable_sort(rows_.begin(), rows_.end(),
                     [](const Row& left, const Row& right) { return left.growth > right.growth; });
  }

  [[nodiscard]] std::string text(const TextLayout& layout) const {
    if (times_.empty())
      return "\nThe selection has one snapshot, so nothing can be seen to grow.\n";
    if (rows_.empty()) return "\nNothing grows.\n";
    using Fit = Table::Fit;
    Table table{{{"a second", Fit::number},
                 {"first", Fit::number},
                 {"most", Fit::number},
                 {"trend", Fit::whole},
                 {"allocated in", layout.fit(Fit::text)}}};
    const std::size_t shown = std::min(rows_.size(), layout.rows.value_or(5));
    for (const Row& row : std::span{rows_}.first(shown)) {
      constexpr std::array<std::string_view, 8> kBars{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
      const double most = *std::max_element(row.bytes.begin(), row.bytes.end());
      std::string bars;
      for (const double bytes : row.bytes)
        bars += kBars[static_cast<std::size_t>(bytes / most * 7.99)];
      table.add({"+" + format_bytes(row.growth), format_bytes(row.bytes.front()),
                 format_bytes(most), bars, format_functions(row.functions, layout.full_names)});
    }
    return concat(
        "\n",
        table_title(concat("What grows, over ", format_time(times_.back() - times_.front())), shown,
                    rows_.size()),
        "\n", table.render(layout.width));
  }

  [[nodiscard]] Json json(std::optional<std::size_t> rows) const {
    const auto row_json = [](const Row& row) -> Json {
      return {{"functions", row.functions}, {"bytes_per_second", row.growth}, {"bytes", row.bytes}};
    };
    return {
        {"times_unix_ns", rows_json(times_, std::nullopt, [](Nanos time) { return time.count(); })},
        {"stacks", rows_json(rows_, rows, row_json)}};
  }

 private:
  static constexpr std::size_t kSteps = 12;
  static constexpr std::size_t kDepth = 6;

  struct Point {
    Nanos time;
    std::map<std::size_t, double> bytes;  ///< By stack.
  };

  /// Every `stride`th snapshot of an agent, and its last.
  struct History {
    std::vector<Point> points;
    std::size_t seen = 0;
    std::size_t stride = 1;
    bool is_last_spare = false;
  };

  struct Row {
    std::vector<std::string> functions;
    std::vector<double> bytes;
    double growth;
  };

  [[nodiscard]] double bytes_at(std::size_t stack, Nanos time) const {
    double sum = 0;
    for (const auto& [instance, history] : agents_) {
      // Agents that stop together do not do so at the same instant.
      if (time > history.points.back().time + std::chrono::seconds{1}) continue;
      // What an agent had at its first snapshot was not seen to grow.
      const auto point = std::find_if(history.points.rbegin(), history.points.rend() - 1,
                                      [&](const Point& at) { return at.time <= time; });
      if (const auto known = point->bytes.find(stack); known != point->bytes.end())
        sum += known->second;
    }
    return sum;
  }

  /// Over all pairs of times, so that neither a jump at the start nor tidying up at the end counts.
  [[nodiscard]] double median_slope(const std::vector<double>& bytes) const {
    std::vector<double> slopes;
    for (std::size_t later = 1; later < bytes.size(); ++later) {
      for (std::size_t earlier = 0; earlier < later; ++earlier)
        slopes.push_back((bytes[later] - bytes[earlier]) /
                         std::chrono::duration<double>{times_[later] - times_[earlier]}.count());
    }
    std::sort(slopes.begin(), slopes.end());
    return slopes[slopes.size() / 2];
  }

  std::map<std::vector<std::string>, std::size_t> stacks_;
  std::map<std::string, History> agents_;
  std::vector<Nanos> times_;
  std::vector<Row> rows_;
};

}  // namespace sideband::tool
