#pragma once

#include <cstddef>
#include <string_view>

namespace sideband::tool {

/// How many columns UTF-8 text takes on a terminal, whatever the user's locale is.
std::size_t display_width(std::string_view text);

/// The longest start of `text` that fits `columns`. It never splits a character.
std::string_view prefix_of_width(std::string_view text, std::size_t columns);

}  // namespace sideband::tool
