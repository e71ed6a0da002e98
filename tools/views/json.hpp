#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "model/program_list.hpp"

namespace sideband::tool {

using Json = nlohmann::ordered_json;

inline Json amount_json(const Amount& amount) {
  return {{"samples", amount.samples}, {"cpu_ns", amount.cpu.count()}};
}

inline Json amount_json(const Amount& amount, BatchKind kind) {
  if (kind == BatchKind::cpu) return amount_json(amount);
  if (kind == BatchKind::probe) return {{"hits", amount.samples}};
  return {{"waits", amount.samples}, {"off_cpu_ns", amount.cpu.count()}};
}

/// The first `most` rows, or all.
template <class Rows, class Convert>
Json rows_json(const Rows& rows, std::optional<std::size_t> most, Convert convert) {
  Json array = Json::array();
  for (const auto& row : rows) {
    if (array.size() == most) break;
    array.push_back(convert(row));
  }
  return array;
}

/// Under bpftool's names, but as the increase during the recording.
inline void add_counters_json(Json& object, const MergedProgram& program) {
  if (!program.counters) return;
  object["run_cnt"] = program.counters->count;
  object["run_time_ns"] = program.counters->time.count();
}

inline std::string dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace sideband::tool
