#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "views/summary.hpp"

namespace sideband::tool {

/// What is compared: shares of each side's total, amounts per second, or plain amounts.
enum class Normalize : std::uint8_t { share, time, none };

inline const char* normalize_name(Normalize normalize) {
  return std::array{"share", "time", "none"}.at(raw(normalize));
}

/// The variance that sampling adds to the weight of a merged sample.
double variance_of(const MergedProfile& merged, std::size_t sample) noexcept;

/// One quantity on both sides.
struct Change {
  std::array<Amount, 2> amounts;
  double before = 0;  ///< Normalized, as are `after` and `error`.
  double after = 0;
  double error = 0;  ///< The standard error of their difference.

  [[nodiscard]] double difference() const noexcept { return after - before; }
  [[nodiscard]] bool within_noise() const noexcept;
};

struct FunctionChange {
  NamedFrame function;
  Change self;
  Change total;
};

struct ProgramChange {
  std::string name;
  Change total;
};

struct LineChange {
  std::string function;
  std::string file;
  std::int64_t line = 0;
  std::string text;
  Change total;
};

/// Its tables have the largest changes first, and those within noise last.
struct Comparison {
  std::array<const MergedProfile*, 2> sides{};  ///< Before and after.
  Normalize normalize = Normalize::share;
  Scope scope = Scope::service;
  std::array<Amount, 2> totals;           ///< Of the samples in `scope`.
  std::vector<FunctionChange> functions;  ///< By self.
  std::vector<FunctionChange> by_total;
  /// Their shares are of the service's and the host's time together, since other processes run
  /// these programs too.
  std::vector<ProgramChange> programs;
  std::vector<LineChange> lines;
};

Comparison compare(const MergedProfile& before, const MergedProfile& after, Normalize normalize,
                   Scope scope);

}  // namespace sideband::tool
