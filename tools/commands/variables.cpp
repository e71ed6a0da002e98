#include <cstdlib>

#include "commands/commands.hpp"
#include "sideband/detail/config/values.hpp"

namespace sideband::tool {

void set_variables(const Variables& flags, const Variables& defaults) {
  for (const auto& [name, value] : flags) {
    // After -o, even `0` or `off` is a folder.
    const bool is_folder = name == "SIDEBAND_DIR" && parse_word(value) == "off";
    ::setenv(name.c_str(), concat(is_folder ? "./" : "", value).c_str(), 1);
  }
  for (const auto& [name, value] : defaults) {
    const char* const given = std::getenv(name.c_str());
    if (given == nullptr || unquote(given).empty()) ::setenv(name.c_str(), value.c_str(), 1);
  }
}

}  // namespace sideband::tool
