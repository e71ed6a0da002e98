#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/recording.hpp"

namespace sideband::test {

/// The samples of one kind in a folder, as the agent stored them: with labels and inlined frames.
class Samples {
 public:
  using Labels = std::map<std::string, std::string>;
  using Counts = std::map<std::string, std::int64_t>;

  struct Entry {
    std::string stack;  ///< `;root;...;leaf;`
    Labels labels;
    std::int64_t count;
    std::int64_t value;  ///< The last: nanoseconds, or hits.
  };

  explicit Samples(const std::string& path, BatchKind kind = BatchKind::cpu);

  /// Those whose stack contains `part`, and that have `labels`. An empty value means "has none".
  [[nodiscard]] Samples with(const std::string& part, const Labels& labels = {}) const;

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] const Health& health() const { return health_; }
  [[nodiscard]] std::int64_t count() const;
  [[nodiscard]] double millis() const;
  /// `count` by the value of a label.
  [[nodiscard]] Counts by(const std::string& key) const;
  [[nodiscard]] std::string describe() const;

 private:
  std::vector<Entry> entries_;
  Health health_;
};

}  // namespace sideband::test
