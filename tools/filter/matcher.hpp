#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "filter/selection.hpp"
#include "sideband/detail/format/model.hpp"

namespace sideband::tool {

/// Applies one filter to batches. Until it matches, it remembers the values that it saw, for
/// `no_match_message`.
class Matcher {
 public:
  explicit Matcher(Filter filter) : filter_{std::move(filter)} {}

  /// Sets the flags of the samples that pass, and leaves the others. Returns false if
  /// nothing of the batch passes, not even its health. A filter that names a service sets no flag.
  bool mark(const Profile& batch, std::vector<bool>& passed);

  [[nodiscard]] const Filter& filter() const noexcept { return filter_; }
  [[nodiscard]] bool has_matched() const noexcept { return matched_; }

  /// Says that the filter matches nothing, and lists the most common values.
  [[nodiscard]] std::string no_match_message() const;

 private:
  using WeightByValue = std::map<std::string, std::int64_t>;

  void remember(WeightByValue& seen, const std::string& value, std::int64_t weight) const;
  bool test(const std::string& value, std::int64_t weight);
  bool test_labels(const Profile& batch, const Sample& sample);
  bool mark_process(const Profile& batch, std::vector<bool>& passed);
  void mark_functions(const Profile& batch, std::vector<bool>& passed);

  Filter filter_;
  bool matched_ = false;
  WeightByValue values_;
  WeightByValue keys_;
};

}  // namespace sideband::tool
