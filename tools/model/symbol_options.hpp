#pragma once

#include <string>
#include <vector>

namespace sideband::tool {

/// Where names and lines come from that a recording lacks.
struct SymbolOptions {
  std::vector<std::string> debug_dirs;
  std::string vmlinux;
  bool lines = false;     ///< For every module whose debug info can be found, even if it has names.
  bool go_lines = false;  ///< Likewise, for Go programs alone.

  [[nodiscard]] bool empty() const noexcept {
    return debug_dirs.empty() && vmlinux.empty() && !lines;
  }
};

}  // namespace sideband::tool
