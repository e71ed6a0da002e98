#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/time_range.hpp"
#include "model/wait_joiner.hpp"
#include "util/numbers.hpp"
#include "views/batch_places.hpp"
#include "views/json.hpp"
#include "views/table.hpp"

namespace sideband::tool {

/// The longest single waits, each as it happened.
class LongestWaits {
 public:
  struct Wait {
    Nanos start{};
    Nanos length{};
    std::string thread;
    std::vector<std::string> functions;
    std::map<std::string, std::string> labels;
    std::vector<NamedFrame> stack;  ///< Root first.
  };

  explicit LongestWaits(std::size_t most) noexcept : most_{most} {}

  /// It lists those that overlap `range`, whole.
  void add(const Profile& batch, const TimeRange& range) {
    range_ = range;
    BatchPlaces places{batch};
    const auto add_part = [&](Wait& wait, const TimedEntry& entry) {
      const Sample& sample = batch.samples[entry.sample];
      if (wait.length == Nanos{}) wait.start = entry.time - entry.wait;
      add_time(wait.length, entry.wait);
      if (!is_among_longest(wait)) return;
      wait.thread = batch.label(sample, key::kThreadName);
      wait.functions = places.functions(sample, 3);
      wait.labels = places.labels(sample);
      wait.stack = places.stack(sample);
    };
    joiner_.read(batch, add_part, [&](Wait& wait) { offer(wait); });
  }

  void finish() {
    joiner_.finish([&](Wait& wait) { offer(wait); });
  }

  /// The longest first.
  [[nodiscard]] std::vector<Wait> all() const {
    std::vector<Wait> waits;
    waits.reserve(longest_.size());
    for (const auto& [length, wait] : longest_) waits.push_back(wait);
    return waits;
  }

  [[nodiscard]] std::string text(const TextLayout& layout) const {
    using Fit = Table::Fit;
    Table table{{{"time", Fit::number},
                 {"began (UTC)", Fit::whole},
                 {"thread", Fit::text},
                 {"in", layout.fit(Fit::text)},
                 {"labels", layout.fit(Fit::text)}}};
    for (const auto& [length, wait] : longest_)
      table.add({format_time(length), format_time_of_day(wait.start), wait.thread,
                 format_functions(wait.functions, layout.full_names), format_labels(wait.labels)});
    return longest_.empty() ? "" : concat("\nLongest waits\n", table.render(layout.width));
  }

  [[nodiscard]] Json json() const {
    return rows_json(longest_, std::nullopt, [](const auto& entry) -> Json {
      const Wait& wait = entry.second;
      return {{"length_ns", wait.length.count()},
              {"start_unix_ns", wait.start.count()},
              {"thread", wait.thread},
              {"functions", wait.functions},
              {"labels", wait.labels}};
    });
  }

 private:
  [[nodiscard]] bool is_among_longest(const Wait& wait) const {
    return longest_.size() < most_ || wait.length > longest_.rbegin()->first;
  }

  void offer(Wait& wait) {
    if (!is_among_longest(wait) || !range_.overlaps(wait.start, wait.length)) return;
    const Nanos length = wait.length;
    longest_.emplace(length, std::move(wait));
    if (longest_.size() > most_) longest_.erase(std::prev(longest_.end()));
  }

  std::size_t most_;  ///< At least 1.
  TimeRange range_;
  WaitJoiner<Wait> joiner_;
  std::multimap<Nanos, Wait, std::greater<>> longest_;
};

}  // namespace sideband::tool
