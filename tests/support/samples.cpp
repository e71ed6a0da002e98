#include "support/samples.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace sideband::test {

Samples::Samples(const std::string& path, BatchKind kind) {
  for (const Profile& batch : read_stored(path).batches) {
    if (batch.extension->kind != kind) continue;
    accumulate(health_, batch.extension->health);
    for (const Sample& sample : batch.samples) {
      Entry entry{";", {}, sample.values.front(), sample.values.back()};
      for (const LocationId id : sample.locations) {
        for (const Line& line : batch.at(id).lines)
          entry.stack.insert(0, ";" + batch.at(batch.at(line.function).name));
      }
      for (const SampleLabel& label : sample.labels)
        entry.labels[batch.at(label.key)] = batch.at(label.text);
      entries_.push_back(std::move(entry));
    }
  }
}

Samples Samples::with(const std::string& part, const Labels& labels) const {
  Samples chosen = *this;
  std::erase_if(chosen.entries_, [&](const Entry& entry) {
    return entry.stack.find(part) == std::string::npos ||
           std::any_of(labels.begin(), labels.end(), [&](const auto& label) {
             return (entry.labels.contains(label.first) ? entry.labels.at(label.first) : "") !=
                    label.second;
           });
  });
  return chosen;
}

std::int64_t Samples::count() const {
  std::int64_t sum = 0;
  for (const Entry& entry : entries_) sum += entry.count;
  return sum;
}

double Samples::millis() const {
  double sum = 0;
  for (const Entry& entry : entries_) sum += static_cast<double>(entry.value) / 1e6;
  return sum;
}

Samples::Counts Samples::by(const std::string& key) const {
  Counts counts;
  for (const Entry& entry : entries_)
    counts[entry.labels.contains(key) ? entry.labels.at(key) : ""] += entry.count;
  return counts;
}

std::string Samples::describe() const {
  std::vector<Entry> sorted = entries_;
  std::sort(sorted.begin(), sorted.end(),
            [](const Entry& left, const Entry& right) { return left.value > right.value; });
  sorted.resize(std::min<std::size_t>(sorted.size(), 10));
  std::string text = "\n";
  for (const Entry& entry : sorted)
    text += concat(std::to_string(entry.value), " ", entry.stack.substr(0, 300),
                   PrintToString(entry.labels), "\n");
  for (const auto* counts : {&health_.samples_lost, &health_.stacks_cut, &health_.gaps}) {
    for (const ReasonCount& entry : *counts)
      text += concat(entry.reason, " ", std::to_string(entry.count), "\n");
  }
  return text + PrintToString(health_.notes);
}

}  // namespace sideband::test
