#include "views/program_views.hpp"

#include <algorithm>
#include <chrono>

#include "util/numbers.hpp"
#include "views/json.hpp"
#include "views/summary.hpp"

namespace sideband::tool {
namespace {

Nanos calendar_time(const MergedProgram& program, Nanos since_boot) {
  return program.host.boot_time + since_boot;
}

std::int64_t unix_seconds(const MergedProgram& program, Nanos since_boot) {
  return std::chrono::floor<std::chrono::seconds>(calendar_time(program, since_boot)).count();
}

std::string with_executable(const ProcessRef& process) {
  return concat(process_label(process), process.exe.empty() ? "" : " ", process.exe);
}

template <class Items, class Show>
std::string comma_list(const Items& items, Show show) {
  std::string list;
  for (const auto& item : items) list += concat(list.empty() ? "" : ", ", show(item));
  return list;
}

std::string describe_sizes(const ProgramInfo& info) {
  const auto number = [](auto value) { return std::to_string(value); };
  return concat(
      "xlated ", number(info.bytes_xlated), " B, jited ", number(info.bytes_jited), " B",
      info.bytes_memlock == 0 ? "" : concat(", memlock ", number(info.bytes_memlock), " B"),
      info.btf_id == 0 ? "" : concat(", BTF ", number(info.btf_id)),
      info.map_ids.empty() ? "" : ", maps ", comma_list(info.map_ids, number));
}

std::string describe_program(const MergedProgram& program, std::optional<Nanos> sampled,
                             bool whole_host) {
  const ProgramInfo& info = program.info;
  std::string text =
      printable(concat(std::to_string(raw(info.id)), ": ", info.name, "  ",
                       info.info_read ? info.type_name : "(its info could not be read)", "  tag ",
                       info.tag, info.gpl_compatible ? "  gpl" : "")) +
      "\n";
  const auto add = [&](std::string_view label, const std::string& value) {
    text += concat("    ", label, std::string(11 - label.size(), ' '), printable(value), "\n");
  };
  const auto share = [&](Nanos time) {
    return concat(format_time(time), ", ", format_percent(percent(time, sampled.value_or(Nanos{}))),
                  " of a core");
  };
  if (sampled && whole_host) add("sampled", share(program.total.time()));
  if (sampled && !whole_host) {
    add("sampled", concat(program.total.empty() ? "not seen" : share(program.total.time()),
                          " in the service; not measured elsewhere"));
  }
  if (program.counters) {
    add("counted", concat(share(program.counters->time), ", ",
                          counted(program.counters->count, "run", "runs")));
  }
  if (info.info_read) {
    add("loaded", concat(format_utc(calendar_time(program, info.load_time)), " by uid ",
                         std::to_string(info.uid)));
  }
  add("loader", program.loader ? with_executable(*program.loader) : "not seen");
  if (!program.holders.empty()) add("holders", comma_list(program.holders, with_executable));
  if (program.unload_time != Nanos{})
    add("unloaded", format_utc(calendar_time(program, program.unload_time)));
  if (info.info_read) add("size", describe_sizes(info));
  if (info.functions.size() > 1) {
    add("functions", comma_list(info.functions,
                                [&](const BpfFunction& at) { return function_label(info, at); }));
  }
  return text;
}

Json process_ref_json(const ProcessRef& process) {
  Json object = Json::object();
  if (process.pid != 0) object["pid"] = process.pid;
  if (!process.comm.empty()) object["comm"] = process.comm;
  if (!process.exe.empty()) object["exe"] = process.exe;
  return object;
}

Json full_program_json(const MergedProgram& program, std::optional<Nanos> sampled) {
  const ProgramInfo& info = program.info;
  Json object{{"id", raw(info.id)}};
  if (info.info_read) object["type"] = info.type_name;
  if (info.name != "prog_" + info.tag) object["name"] = info.name;
  object["tag"] = info.tag;
  if (info.info_read) {
    object.update({{"gpl_compatible", info.gpl_compatible},
                   {"loaded_at", unix_seconds(program, info.load_time)},
                   {"uid", info.uid},
                   {"bytes_xlated", info.bytes_xlated},
                   {"bytes_jited", info.bytes_jited},
                   {"map_ids", info.map_ids}});
  }
  if (info.bytes_memlock != 0) object["bytes_memlock"] = info.bytes_memlock;
  if (info.btf_id != 0) object["btf_id"] = info.btf_id;
  if (program.unload_time != Nanos{})
    object["unloaded_at"] = unix_seconds(program, program.unload_time);
  object["loader"] = program.loader ? process_ref_json(*program.loader) : Json{};
  object["holders"] = Json::array();
  for (const ProcessRef& holder : program.holders)
    object["holders"].push_back(process_ref_json(holder));
  object["functions"] = Json::array();
  for (const BpfFunction& function : info.functions) {
    object["functions"].push_back({{"name", function_label(info, function)},
                                   {"symbol", function.symbol},
                                   {"bytes_jited", function.size}});
  }
  object["hostname"] = program.host.hostname;
  if (sampled) {
    object["total"] = cpu_json(program.total);
    object["percent_of_core"] = percent(program.total.time(), *sampled);
  }
  add_counters_json(object, program);
  return object;
}

}  // namespace

std::vector<const MergedProgram*> by_cost(const ProgramList& programs) {
  std::vector<const MergedProgram*> sorted;
  for (const MergedProgram& program : programs.all()) sorted.push_back(&program);
  std::stable_sort(sorted.begin(), sorted.end(), [](const auto* left, const auto* right) {
    return std::pair{right->cost(), left->info.id} < std::pair{left->cost(), right->info.id};
  });
  return sorted;
}

std::string process_label(const ProcessRef& process) {
  if (process.pid == 0) return process.comm;
  const std::string pid = concat("pid ", std::to_string(process.pid));
  return process.comm.empty() ? pid : concat(process.comm, " (", pid, ")");
}

std::string programs_text(const ProgramList& programs, std::optional<Nanos> sampled,
                          bool whole_host) {
  std::string text;
  for (const MergedProgram* program : by_cost(programs))
    text += describe_program(*program, sampled, whole_host);
  return text;
}

std::string programs_json(const ProgramList& programs, std::optional<Nanos> sampled) {
  Json array = Json::array();
  for (const MergedProgram* program : by_cost(programs))
    array.push_back(full_program_json(*program, sampled));
  return dump(array);
}

}  // namespace sideband::tool
