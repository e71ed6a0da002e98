#pragma once

#include <string_view>

namespace sideband::detail {

/// The build reads the project's version from this line.
inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace sideband::detail
