#pragma once

#include <string>
#include <vector>

#include "views/page/stack_data.hpp"

namespace sideband::tool {

/// Where a page's source and code come from.
struct SourceOptions {
  const std::vector<RecordingPath>* files = nullptr;
  std::vector<std::string> debug_dirs;
  std::vector<std::string> source_dirs;
};

/// The listings of the heaviest functions, and the places in them of each row, as script/data.js
/// describes them.
Json source_data(const MergedProfile& merged, StackData& stacks, const SourceOptions& options);

}  // namespace sideband::tool
