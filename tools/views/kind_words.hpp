#pragma once

#include <array>
#include <string>
#include <string_view>

#include "model/program_list.hpp"
#include "util/numbers.hpp"

// The words for each kind of batch and of code.

namespace sideband::tool {

inline std::string_view measure_name(BatchKind kind) {
  return std::array<std::string_view, 3>{"CPU time", "off-CPU time", "probe hits"}.at(raw(kind));
}

/// The title of a column of `format_weight`.
inline const char* weight_title(BatchKind kind) {
  return kind == BatchKind::probe ? "hits" : "time";
}

inline std::string format_weight(BatchKind kind, Nanos weight) {
  return kind == BatchKind::probe ? std::to_string(weight.count()) : format_time(weight);
}

inline const char* kind_name(CodeKind kind) {
  if (kind == CodeKind::bpf) return "bpf";
  return kind == CodeKind::kernel ? "kernel" : "user";
}

}  // namespace sideband::tool
