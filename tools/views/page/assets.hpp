#pragma once

#include <string_view>

// The page's source files, which assets.cmake embeds.

namespace sideband::tool {

struct PageAsset {
  std::string_view text;
  std::string_view sha256;  ///< In hexadecimal.
};

extern const std::string_view kPageBody;
extern const PageAsset kPageStyle;
extern const PageAsset kPageScript;

}  // namespace sideband::tool
