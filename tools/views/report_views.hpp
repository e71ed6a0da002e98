#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "views/summary.hpp"

namespace sideband::tool {

/// Without `rows`, the tables are as long as fits one screen.
std::string report_text(const Merged& merged, const Summary& summary,
                        std::optional<std::size_t> rows, std::size_t width);

/// Without `rows`, the tables are whole.
std::string report_json(const Merged& merged, const Summary& summary,
                        std::optional<std::size_t> rows);

}  // namespace sideband::tool
