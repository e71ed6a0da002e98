#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "model/kinds.hpp"
#include "model/program_list.hpp"

namespace sideband::tool {

using Json = nlohmann::ordered_json;

/// A sample type's name, with its unit unless that is a count: `waits`, `cpu_ns`,
/// `alloc_space_bytes`.
inline std::string json_key(const SampleType& type) {
  if (type.unit == "count") return std::string{type.name};
  return concat(type.name, "_", type.unit == "nanoseconds" ? "ns" : type.unit);
}

inline Json amount_json(const Amount& amount, const ProfileKind& kind) {
  Json object{{json_key(kind.count), amount.samples}};
  if (kind.value) object[json_key(*kind.value)] = amount.weight;
  return object;
}

inline Json cpu_json(const Amount& amount) { return amount_json(amount, kCpuKind); }

/// The first `limit` rows, or all.
template <class Rows, class Convert>
Json rows_json(const Rows& rows, std::optional<std::size_t> limit, Convert convert) {
  Json array = Json::array();
  for (const auto& row : rows) {
    if (array.size() == limit) break;
    array.push_back(convert(row));
  }
  return array;
}

/// The keys are bpftool's, but the values are the increase during the recording.
inline void add_counters_json(Json& object, const MergedProgram& program) {
  if (!program.counters) return;
  object["run_cnt"] = program.counters->count;
  object["run_time_ns"] = program.counters->time.count();
}

inline std::string dump(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace sideband::tool
