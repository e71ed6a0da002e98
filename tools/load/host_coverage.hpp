#pragma once

#include <algorithm>
#include <chrono>
#include <iterator>
#include <map>
#include <string>

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Decides which agent's samples count for a host's BPF programs at each time. Several agents may
/// have sampled the same host. The first to claim a period keeps it, so nothing is counted twice.
class HostCoverage {
 public:
  /// Gives `agent` the parts of the period that are still free. Returns the fraction of it that is
  /// now the agent's.
  double claim(Nanos start, Nanos end, const std::string& agent) {
    const Nanos length = end - start;
    Nanos foreign{};
    while (start < end) {
      const auto next = claims_.upper_bound(start);
      const auto previous = next == claims_.begin() ? claims_.end() : std::prev(next);
      if (previous != claims_.end() && start < previous->second.end) {
        if (previous->second.agent != agent) foreign += std::min(end, previous->second.end) - start;
        start = previous->second.end;
        continue;
      }
      const Nanos free_until = next == claims_.end() ? end : std::min(end, next->first);
      if (previous != claims_.end() && previous->second.agent == agent &&
          start - previous->second.end < kMaxGap) {
        previous->second.end = free_until;
      } else {
        claims_.emplace(start, Claim{free_until, agent});
      }
      start = free_until;
    }
    return foreign == Nanos{} ? 1 : 1 - std::chrono::duration<double>{foreign} / length;
  }

  [[nodiscard]] bool belongs_to_another(Nanos time, const std::string& agent) const {
    const auto next = claims_.upper_bound(time);
    if (next == claims_.begin()) return false;
    const Claim& claim = std::prev(next)->second;
    return time < claim.end && claim.agent != agent;
  }

 private:
  /// Consecutive batches touch on the monotonic clock, but their wall-clock times can leave a small
  /// gap.
  static constexpr Nanos kMaxGap = std::chrono::milliseconds{1};

  struct Claim {
    Nanos end;
    std::string agent;
  };

  std::map<Nanos, Claim> claims_;  ///< By start; disjoint.
};

}  // namespace sideband::tool
