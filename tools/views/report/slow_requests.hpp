#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/time_range.hpp"
#include "model/wait_joiner.hpp"
#include "util/numbers.hpp"
#include "views/batch_places.hpp"
#include "views/json.hpp"
#include "views/report/grouping.hpp"
#include "views/table.hpp"

namespace sideband::tool {

/// Where the slowest requests of each group spent their time, against the typical ones.
class SlowRequests {
 public:
  static constexpr std::size_t kMaxRequests = 2'000'000;

  /// `by` is as `--by` takes it.
  explicit SlowRequests(std::string_view by) : grouping_{Grouping::named(by)} {}

  /// Give it all batches of requests, then call `classify`, and then give it their CPU time and
  /// waits.
  void add_requests(const Profile& batch, const TimeRange& range);
  /// Fails if there are too many.
  Result<void> classify();
  void add_time(const Profile& batch);
  void finish();

  [[nodiscard]] std::string text(const TextLayout& layout) const;
  [[nodiscard]] Json json(std::optional<std::size_t> rows) const;

 private:
  /// The two classes of requests, as indexes. A request may be in both.
  enum Class : std::uint8_t { kSlow, kTypical };

  /// A function, and how the time was spent there.
  using Place = std::pair<std::string, std::string>;

  struct Request {
    std::size_t group;
    Nanos start;
    Nanos length;
    double weight;
    std::string span;
    std::array<bool, 2> is_in{};
    std::optional<Place> longest_wait = {};
    Nanos longest_wait_length{};
  };

  using Times = std::map<Place, std::array<double, 2>>;

  struct Group {
    std::string name;
    double count = 0;
    std::array<Nanos, 3> marks{};    ///< The median, the 99th percentile and the longest.
    std::array<double, 2> counts{};  ///< By class, as are the sums of nanoseconds below.
    std::array<double, 2> lengths{};
    Times measured = {};
    Times short_waits = {};  ///< Those of the measured ones that were sampled.
    Times cpu = {};
  };

  struct Wait {
    Request* request = nullptr;
    Place place;
    Nanos length{};
  };

  struct Row {
    Place place;
    std::array<double, 2> mean;
  };

  static void classify(Group& group, std::vector<Request*>& requests);
  static void add(std::array<double, 2>& sums, const Request& request, double nanos) noexcept;
  /// A request's mean time by place, without the measured waits.
  [[nodiscard]] std::map<Place, double> estimates(const Group& group, Class which,
                                                  const std::map<Place, double>& usual) const;
  /// The `most` largest times come first, in the order of their differences.
  [[nodiscard]] std::vector<Row> rows_of(const Group& group, std::size_t most) const;
  /// Null if it is in none.
  Request* request_of(const Profile& batch, const TimedEntry& entry);
  void add_wait(const Wait& wait);
  [[nodiscard]] std::vector<const Group*> slowest_groups() const;
  [[nodiscard]] std::vector<const Request*> slowest_requests(std::size_t most) const;

  Grouping grouping_;
  WaitJoiner<Wait> joiner_;
  /// By place: all short waits, and those of them that were sampled.
  std::map<Place, std::array<double, 2>> short_waits_;
  std::map<std::string, std::size_t> group_numbers_;
  std::vector<Group> groups_;
  std::map<std::pair<std::string, std::uint32_t>, std::vector<Request>>
      threads_;  ///< By agent and id.
  std::size_t count_ = 0;
};

}  // namespace sideband::tool
