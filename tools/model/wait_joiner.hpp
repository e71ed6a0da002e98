#pragma once

#include <chrono>
#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model/samples.hpp"

namespace sideband::tool {

/// Joins the parts of the waits that last from one batch into the next. Give it each agent's
/// batches of one kind in order.
template <class Wait>
class WaitJoiner {
 public:
  /// For each entry that is no estimate, calls `add(wait, entry)` with the wait that it is a part
  /// of. It calls `end(wait)` once that is whole.
  template <class Add, class End>
  void read(const Profile& batch, Add add, End end) {
    constexpr Nanos kRounding = std::chrono::microseconds{3};
    const bool has_parts = is_off_cpu(batch.extension->kind);
    auto& open = open_[batch.extension->instance];
    // A journal has the parts of a wait in one batch, and counts only the last.
    std::vector<std::int64_t> entries(batch.samples.size());
    for (const std::uint32_t sample : batch.extension->times.samples) ++entries[sample];
    for (auto& [thread, begun] : open) begun.until = batch.time;

    for_each_entry(batch, [&](const TimedEntry& entry) {
      const Sample& sample = batch.samples[entry.sample];
      if (entry.wait == Nanos{} || is_estimate(batch, sample)) return;
      const std::uint32_t thread = thread_of(batch, sample);
      Wait wait{};
      if (auto begun = open.extract(thread)) {
        const bool goes_on = entry.time - entry.wait <= begun.mapped().until + kRounding;
        goes_on ? void(wait = std::move(begun.mapped().wait)) : end(begun.mapped().wait);
      }
      add(wait, entry);
      const bool may_go_on =
          entry.time >= end_of(batch) - kRounding || entries[entry.sample] > sample.values.front();
      if (!has_parts || !may_go_on) return end(wait);
      open.emplace(thread, Begun{std::move(wait), entry.time});
    });
    for (auto next = open.begin(); next != open.end();) {
      const bool has_ended = next->second.until < end_of(batch) - kRounding;
      if (has_ended) end(next->second.wait);
      next = has_ended ? open.erase(next) : std::next(next);
    }
  }

  /// Ends those that last to the end of the recording.
  template <class End>
  void finish(End end) {
    for (auto& [instance, open] : std::exchange(open_, {})) {
      for (auto& [thread, begun] : open) end(begun.wait);
    }
  }

 private:
  struct Begun {
    Wait wait;
    Nanos until;
  };

  std::map<std::string, std::map<std::uint32_t, Begun>> open_;  ///< By agent and thread.
};

}  // namespace sideband::tool
