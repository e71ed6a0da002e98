#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "sideband/detail/format/model.hpp"

namespace sideband::detail {

/// Sums a weight for each key, in order to keep only the heaviest keys.
class WeightedKeys {
 public:
  void add(const std::string& key, std::int64_t weight) {
    std::int64_t& sum = weights_[key];
    sum = saturating_sum(sum, weight);
  }

  /// Forgets all other keys. Of keys with equal weights, those that sort first are kept.
  void keep_heaviest(std::size_t count) {
    if (weights_.size() <= count) return;
    std::vector<std::int64_t> sorted;
    sorted.reserve(weights_.size());
    for (const auto& [key, weight] : weights_) sorted.push_back(weight);
    std::sort(sorted.begin(), sorted.end());
    const std::int64_t cutoff = sorted[sorted.size() - count - 1];  // The heaviest that must go.
    std::size_t ties_to_keep = count;
    for (const std::int64_t weight : sorted) ties_to_keep -= weight > cutoff ? 1 : 0;

    for (auto at = weights_.begin(); at != weights_.end();) {
      const bool kept_tie = at->second == cutoff && ties_to_keep > 0;
      if (kept_tie) --ties_to_keep;
      at = kept_tie || at->second > cutoff ? std::next(at) : weights_.erase(at);
    }
  }

  [[nodiscard]] bool contains(const std::string& key) const { return weights_.contains(key); }

 private:
  std::map<std::string, std::int64_t> weights_;
};

}  // namespace sideband::detail
