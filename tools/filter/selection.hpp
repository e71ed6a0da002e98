#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "filter/time_argument.hpp"
#include "model/symbol_options.hpp"

namespace sideband::tool {

/// One flag of a selection, other than a time.
struct Filter {
  enum class Field : std::uint8_t { service, pid, thread, label, scope, function };

  Field field = Field::service;
  std::string pattern;
  std::string key = {};  ///< Of a label.

  /// Whether it keeps or drops all samples of a process.
  [[nodiscard]] bool selects_process() const noexcept {
    return field == Field::service || field == Field::pid;
  }
};

/// Which part of its recordings a command reads. Filters with the same field and key are
/// alternatives. Otherwise all filters must match.
struct Selection {
  std::optional<TimeArgument> from;
  std::optional<TimeArgument> to;
  std::vector<Filter> filters;
  SymbolOptions symbols = {};  ///< They apply first, so that filters see the names.
  std::optional<Nanos> longer_than = {};

  [[nodiscard]] bool empty() const noexcept {
    return !from && !to && filters.empty() && !longer_than;
  }
  [[nodiscard]] std::vector<std::string> patterns(Filter::Field field) const;
};

/// As it would be typed.
std::string flag_text(const Filter& filter);
std::string flag_text(const Selection& selection);

}  // namespace sideband::tool
