#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "load/merged_profile.hpp"
#include "model/samples.hpp"
#include "util/numbers.hpp"
#include "views/breakdown.hpp"
#include "views/frames.hpp"

namespace sideband::tool {

/// Whose samples the tables of functions show: the service's, or other processes'.
enum class Scope : std::uint8_t { service, host };

inline Scope scope_of(const Profile& profile, const Sample& sample) {
  return is_of_host(profile, sample) ? Scope::host : Scope::service;
}

/// The service, unless the user asks for the host alone.
inline Scope scope_of(const Selection& selection) {
  const std::vector<std::string> scopes = selection.patterns(Filter::Field::scope);
  return scopes.size() == 1 && scopes.front() == key::kHost ? Scope::host : Scope::service;
}

/// A sum that counts each sample once, even if a function recurs in its stack.
struct OncePerSample {
  Amount sum;
  std::size_t last_sample = SIZE_MAX;

  void add(std::size_t sample, const Amount& amount) noexcept {
    if (std::exchange(last_sample, sample) != sample) sum += amount;
  }
};

struct FunctionRow : NamedFrame {
  Amount self;
  Amount total;    ///< With all that it calls.
  Amount charged;  ///< For the service's own code: with the libraries and kernel that it calls.
};

struct LineRow {
  const MergedProgram* program = nullptr;
  std::string function;
  std::string file;
  std::int64_t line = 0;
  std::string text;
  Amount total;  ///< With the helpers that it calls.
};

/// A line of native code.
struct SourceRow {
  std::string function;
  std::string file;
  std::int64_t line = 0;
  Amount self;
  Amount charged;  ///< Includes the callees that have no source lines.
};

/// The tables of a report, hottest first. It refers to the `MergedProfile` that it was made from.
struct Summary {
  Amount service;
  Amount host;
  Scope scope = Scope::service;
  Breakdown breakdown;  ///< Of the samples in `scope`.
  Amount truncated;     ///< Includes the waits that have no stack.

  std::vector<FunctionRow> functions;          ///< By self time.
  std::vector<FunctionRow> own_code;           ///< By charged time.
  std::vector<const MergedProgram*> programs;  ///< Those that cost anything.
  std::vector<LineRow> lines;
  std::vector<SourceRow> source_lines;  ///< By charged time.
};

Summary summarize(const MergedProfile& merged, Scope scope = Scope::service);

/// Heaviest first; equal rows keep their order.
template <class Row, class Weight>
void sort_rows(std::vector<Row>& rows, Weight weight) {
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const Row& left, const Row& right) { return weight(left) > weight(right); });
}

/// `FILE:LINE`, with `?` for code that the compiler gave no line.
inline std::string line_label(std::string_view file, std::int64_t line) {
  if (file.empty()) return "(no line info)";
  return concat(base_name(file), ":", line == 0 ? "?" : std::to_string(line));
}

}  // namespace sideband::tool
