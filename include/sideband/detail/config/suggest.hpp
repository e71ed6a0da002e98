#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/config/values.hpp"

namespace sideband::detail {

/// How many characters must be added, removed, changed, or swapped with the next one, to turn
/// `from` into `to`.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  const std::size_t width = to.size() + 1;
  std::vector<std::size_t> table((from.size() + 1) * width);
  const auto cell = [&](std::size_t row, std::size_t column) -> std::size_t& {
    return table[row * width + column];
  };
  for (std::size_t row = 0; row <= from.size(); ++row) {
    for (std::size_t column = 0; column < width; ++column) {
      std::size_t& best = cell(row, column) = row + column;
      if (row == 0 || column == 0) continue;
      best = std::min({cell(row - 1, column - 1) + (from[row - 1] == to[column - 1] ? 0 : 1),
                       cell(row - 1, column) + 1, cell(row, column - 1) + 1});
      if (row > 1 && column > 1 && from[row - 1] == to[column - 2] &&
          from[row - 2] == to[column - 1])
        best = std::min(best, cell(row - 2, column - 2) + 1);
    }
  }
  return table.back();
}

/// The edit distance, allowing for what people do on purpose: they ignore case, leave out a
/// namespace, and shorten or lengthen a name, as with DIRECTORY for DIR.
inline std::size_t typing_distance(std::string_view typed, std::string_view known) {
  constexpr std::size_t kMaxCompared = 100;
  if (typed.find(':') == std::string_view::npos) known.remove_prefix(known.rfind(':') + 1);
  const std::string left = lowercase(typed.substr(0, kMaxCompared));
  const std::string right = lowercase(known.substr(0, kMaxCompared));
  const bool same_start = std::min(left.size(), right.size()) >= 4 &&
                          (left.starts_with(right) || right.starts_with(left));
  return std::min(edit_distance(left, right), same_start ? 1 : SIZE_MAX);
}

/// About a third of the letters may be wrong. The dashes of a flag and the prefix of a variable do
/// not count, since every name has them.
inline std::size_t max_typos(std::string_view typed) noexcept {
  constexpr std::string_view kPrefix = "SIDEBAND_";
  if (typed.starts_with(kPrefix)) typed.remove_prefix(kPrefix.size());
  while (typed.starts_with('-')) typed.remove_prefix(1);
  return std::min<std::size_t>((typed.size() + 1) / 3, 3);
}

/// "; did you mean A or B?" with up to three of the nearest names. Empty if none is near.
template <class Names>
std::string did_you_mean(std::string_view typed, const Names& known) {
  constexpr std::size_t kMaxSuggestions = 3;
  std::size_t best_distance = max_typos(typed);
  std::vector<std::string_view> nearest;
  for (const std::string_view name : known) {
    const std::size_t distance = typing_distance(typed, name);
    if (distance < best_distance) nearest.clear();
    best_distance = std::min(best_distance, distance);
    if (distance == best_distance && nearest.size() < kMaxSuggestions) nearest.push_back(name);
  }
  std::string text;
  for (const std::string_view name : nearest)
    text += concat(text.empty() ? "; did you mean " : " or ", name);
  return text.empty() ? text : text + "?";
}

}  // namespace sideband::detail
