#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "reading/merge.hpp"

namespace sideband::tool {

struct FunctionRow {
  std::string name;
  std::string module;
  CodeKind kind = CodeKind::user;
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

/// The tables of a report, hottest first. It refers to the `Merged` that it was made from.
struct Summary {
  /// The service's own CPU time, and its parts. Helpers count as BPF.
  Amount service;
  Amount user;
  Amount kernel;
  Amount bpf;
  Amount truncated;

  std::vector<FunctionRow> functions;          ///< By self time.
  std::vector<FunctionRow> own_code;           ///< By charged time.
  std::vector<const MergedProgram*> programs;  ///< Those that cost anything.
  std::vector<LineRow> lines;
};

Summary summarize(const Merged& merged);

/// `FILE:LINE`, with `?` for code that the compiler gave no line.
inline std::string line_label(std::string_view file, std::int64_t line) {
  if (file.empty()) return "(no line info)";
  return concat(base_name(file), ":", line == 0 ? "?" : std::to_string(line));
}

/// `part` as a percentage of `whole`; 0 if that is empty.
inline double percent(Nanos part, Nanos whole) noexcept {
  if (whole.count() <= 0) return 0;
  return 100.0 * static_cast<double>(part.count()) / static_cast<double>(whole.count());
}

}  // namespace sideband::tool
