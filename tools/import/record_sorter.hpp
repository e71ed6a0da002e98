#pragma once

#include <linux/perf_event.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Puts the records of a perf.data file in the order of time. perf empties one CPU's ring after
/// another, and each such round may overlap the next.
class RecordSorter {
 public:
  using Visit =
      std::function<void(const perf_event_header& header, Bytes body, std::uint64_t time)>;

  explicit RecordSorter(Visit visit) : visit_{std::move(visit)} {}

  /// It copies the body, unless that `lasts`.
  void add(const perf_event_header& header, Bytes body, bool lasts, std::uint64_t time) {
    Waiting& record = waiting_.emplace_back(Waiting{time, header, body, nullptr});
    if (!lasts) record.body = *(record.copy = std::make_unique<std::string>(body));
    bytes_ += record.weight();
    latest_ = std::max(latest_, time);
    if (bytes_ > kMaxBytes) release(latest_);
  }

  void end_round() { release(std::exchange(latest_of_last_round_, latest_)); }
  void finish() { release(latest_); }

 private:
  static constexpr std::size_t kMaxBytes = std::size_t{1} << 30U;

  struct Waiting {
    std::uint64_t time;
    perf_event_header header;
    Bytes body;
    std::unique_ptr<std::string> copy;

    [[nodiscard]] std::size_t weight() const noexcept {
      return sizeof *this + (copy ? body.size() : 0);
    }
  };

  void release(std::uint64_t until) {
    std::stable_sort(
        waiting_.begin(), waiting_.end(),
        [](const Waiting& left, const Waiting& right) { return left.time < right.time; });
    auto next = waiting_.begin();
    for (; next != waiting_.end() && next->time <= until; ++next) {
      visit_(next->header, next->body, next->time);
      bytes_ -= next->weight();
    }
    waiting_.erase(waiting_.begin(), next);
  }

  Visit visit_;
  std::vector<Waiting> waiting_;
  std::size_t bytes_ = 0;
  std::uint64_t latest_ = 0;
  std::uint64_t latest_of_last_round_ = 0;
};

}  // namespace sideband::tool
