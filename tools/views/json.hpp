#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "reading/program_list.hpp"

namespace sideband::tool {

using Json = nlohmann::ordered_json;

inline Json amount_json(const Amount& amount) {
  return {{"samples", amount.samples}, {"cpu_ns", amount.cpu.count()}};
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
