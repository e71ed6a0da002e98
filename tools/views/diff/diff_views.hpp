#pragma once

#include <optional>
#include <string>
#include <vector>

#include "views/diff/comparison.hpp"
#include "views/table.hpp"

namespace sideband::tool {

/// Both sides' totals and rates, and what the tables compare.
std::vector<std::string> diff_heading(const Comparison& comparison);
/// Both sides' `health_warnings`.
std::vector<std::string> diff_warnings(const Comparison& comparison);

std::string diff_text(const Comparison& comparison, const TextLayout& layout);

/// Without `rows`, every row is included.
std::string diff_json(const Comparison& comparison, std::optional<std::size_t> rows);

}  // namespace sideband::tool
