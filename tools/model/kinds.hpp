#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>

#include "sideband/detail/format/model.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// As `--type` takes it.
inline std::string_view type_name(BatchKind kind) {
  return std::array<std::string_view, 3>{"cpu", "off_cpu", "probe"}.at(raw(kind));
}

inline std::string list_types(const std::set<BatchKind>& kinds) {
  std::string list;
  for (const BatchKind kind : kinds)
    list += concat(list.empty() ? "" : ", ", "--type ", type_name(kind));
  return list;
}

}  // namespace sideband::tool
