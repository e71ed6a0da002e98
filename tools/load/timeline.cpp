#include "load/timeline.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "model/samples.hpp"

namespace sideband::tool {

void Timeline::add(const Profile& batch, const std::vector<Target>& targets) {
  cover(batch.time, batch.time + std::max(batch.duration, Nanos{1}));
  const auto size_of = [](const TimedEntry& entry) {
    return static_cast<double>(std::max(entry.wait, Nanos{1}).count());
  };
  std::vector<double> sizes(targets.size());
  for_each_entry(batch, [&](const TimedEntry& entry) { sizes[entry.sample] += size_of(entry); });
  for_each_entry(batch, [&](const TimedEntry& entry) {
    const Target& target = targets[entry.sample];
    spread(target.sample, entry.time - entry.wait, entry.time,
           static_cast<double>(target.weight) * size_of(entry) / sizes[entry.sample]);
  });
  for (std::size_t index = 0; index < targets.size(); ++index) {
    if (sizes[index] > 0) continue;
    spread(targets[index].sample, batch.time, batch.time + batch.duration,
           static_cast<double>(targets[index].weight));
  }
}

std::int64_t Timeline::step_at(Nanos time) const noexcept {
  const Nanos since = time - origin_;
  return since / step_length_ - (since % step_length_ < Nanos{} ? 1 : 0);
}

void Timeline::cover(Nanos start, Nanos end) {
  constexpr std::int64_t kMaxSteps = 200;
  if (end_ == Nanos{}) origin_ = start_ = start;
  start_ = std::min(start_, start);
  end_ = std::max(end_, end);
  std::int64_t factor = 1;
  for (; last_step() - first_step() >= kMaxSteps; factor *= 2) step_length_ *= 2;
  if (factor == 1) return;
  index_ = {};
  for (Cell cell : std::exchange(cells_, {})) {
    cell.step = cell.step / factor - (cell.step % factor < 0 ? 1 : 0);
    add_cell(cell);
  }
}

void Timeline::spread(std::uint32_t sample, Nanos start, Nanos end, double weight) {
  if (weight <= 0) return;
  start = std::clamp(start, start_, end_ - Nanos{1});
  end = std::clamp(end, start + Nanos{1}, end_);
  const std::chrono::duration<double, std::nano> length = end - start;
  for (std::int64_t step = step_at(start); start < end; ++step) {
    const Nanos into_step = start - origin_ - step * step_length_;
    const Nanos part = std::min(end - start, step_length_ - into_step);
    add_cell({sample, step, weight * (part / length)});
    start += part;
  }
}

void Timeline::add_cell(const Cell& cell) {
  const std::uint64_t hash = mix(mix(0, cell.sample), static_cast<std::uint64_t>(cell.step));
  const auto found = index_.intern(hash, [&](std::uint32_t at) {
    return cells_[at].sample == cell.sample && cells_[at].step == cell.step;
  });
  if (found.is_new) cells_.push_back({cell.sample, cell.step, 0});
  cells_[found.index].weight += cell.weight;
}

}  // namespace sideband::tool
