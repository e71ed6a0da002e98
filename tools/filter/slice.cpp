#include "filter/slice.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/samples.hpp"

namespace sideband::tool {
namespace {

struct Fraction {
  double part = 0;
  double whole = 0;

  void add(std::int64_t more_part, std::int64_t more_whole) {
    part += static_cast<double>(more_part);
    whole += static_cast<double>(more_whole);
  }

  [[nodiscard]] std::int64_t of(std::int64_t value) const {
    return part >= whole ? value : std::llround(static_cast<double>(value) * part / whole);
  }
};

class BatchSlicer {
 public:
  BatchSlicer(Profile& batch, const TimeRange& range)
      : batch_{batch},
        range_{range},
        start_{std::clamp(batch.time, range.from, range.to)},
        end_{std::clamp(batch.time + batch.duration, range.from, range.to)},
        counts_(batch.samples.size()),
        waits_(batch.samples.size()) {
    length_.add((end_ - start_).count(), batch.duration.count());
    for_each_entry(batch, [&](const TimedEntry& entry) {
      counts_[entry.sample].add(is_inside(entry) ? 1 : 0, 1);
      waits_[entry.sample].add(overlap(entry).count(), entry.wait.count());
    });
  }

  FilterResult run(const std::vector<bool>& wanted) && {
    const bool outside = start_ == end_ && (start_ != batch_.time || batch_.duration != Nanos{});
    const bool same_time = start_ == batch_.time && end_ - start_ == batch_.duration;
    std::vector<std::uint32_t> places(batch_.samples.size(), kRemoved);
    std::vector<Sample> samples;
    for (std::size_t index = 0; index < places.size(); ++index) {
      if (!wanted[index] || !scale_values(index)) continue;
      places[index] = static_cast<std::uint32_t>(samples.size());
      samples.push_back(std::move(batch_.samples[index]));
    }
    // A wait may reach back into the range from a later batch.
    if (outside && samples.empty()) return FilterResult::dropped;
    batch_.samples = std::move(samples);
    if (same_time && !scaled_ && batch_.samples.size() == places.size())
      return FilterResult::unchanged;
    batch_.extension->times = times_left(places);
    batch_.time = start_;
    batch_.duration = end_ - start_;
    scale_counters();
    return FilterResult::changed;
  }

 private:
  static constexpr std::uint32_t kRemoved = UINT32_MAX;

  /// An entry at exactly the end of its batch counts as inside the batch, although ranges are
  /// half-open.
  [[nodiscard]] bool is_inside(const TimedEntry& entry) const {
    const Nanos last = batch_.time + std::max(batch_.duration - Nanos{1}, Nanos{});
    const Nanos time = std::min(entry.time, last);
    return time >= range_.from && time < range_.to;
  }

  [[nodiscard]] Nanos overlap(const TimedEntry& entry) const {
    return std::clamp(entry.time, range_.from, range_.to) -
           std::clamp(entry.time - entry.wait, range_.from, range_.to);
  }

  /// False if nothing is left. A sample without entries counts as spread over its batch.
  bool scale_values(std::size_t index) {
    const Fraction& count = counts_[index].whole > 0 ? counts_[index] : length_;
    const Fraction& weight = waits_[index].whole > 0 ? waits_[index] : count;
    if (count.part >= count.whole && weight.part >= weight.whole) return true;
    scaled_ = true;
    std::vector<std::int64_t>& values = batch_.samples[index].values;
    for (std::size_t type = 0; type < values.size(); ++type) {
      values[type] = (type == 0 ? count : weight).of(values[type]);
    }
    return values.front() != 0 || values.back() != 0;
  }

  [[nodiscard]] SampleTimes times_left(const std::vector<std::uint32_t>& places) const {
    const auto micros = [](Nanos time) { return static_cast<std::uint64_t>(time.count() / 1000); };
    const bool has_waits = !batch_.extension->times.waits_micros.empty();
    SampleTimes times;
    std::uint64_t previous = 0;
    for_each_entry(batch_, [&](const TimedEntry& entry) {
      if (places[entry.sample] == kRemoved || (!is_inside(entry) && overlap(entry) == Nanos{}))
        return;
      const std::uint64_t time = micros(std::clamp(entry.time, start_, end_) - start_);
      times.samples.push_back(places[entry.sample]);
      times.gaps_micros.push_back(time - std::exchange(previous, time));
      if (has_waits) times.waits_micros.push_back(micros(overlap(entry)));
    });
    return times;
  }

  /// The kernel's counters and probes' pauses have no timestamps, so they are assumed to be spread
  /// evenly over the batch.
  void scale_counters() {
    for (ProbeRecord& probe : batch_.extension->probes) {
      for (Nanos* time : {&probe.covered, &probe.paused}) *time = Nanos{length_.of(time->count())};
    }
    for (ProgramRecord& program : batch_.extension->programs) {
      if (!program.counters) continue;
      RunCounters& runs = *program.counters;
      const auto count = static_cast<std::int64_t>(std::min(runs.count, std::uint64_t{1} << 62U));
      runs.count = static_cast<std::uint64_t>(length_.of(count));
      runs.time = Nanos{length_.of(runs.time.count())};
    }
  }

  Profile& batch_;
  TimeRange range_;
  Nanos start_;
  Nanos end_;
  Fraction length_;
  std::vector<Fraction> counts_;  ///< By sample, as is `waits_`.
  std::vector<Fraction> waits_;
  bool scaled_ = false;
};

}  // namespace

FilterResult slice_batch(Profile& batch, const std::vector<bool>& wanted, const TimeRange& range) {
  return BatchSlicer{batch, range}.run(wanted);
}

}  // namespace sideband::tool
