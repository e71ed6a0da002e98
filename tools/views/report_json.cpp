#include "views/findings.hpp"
#include "views/json.hpp"
#include "views/report_views.hpp"

namespace sideband::tool {
namespace {

Json counts_json(const std::vector<ReasonCount>& counts) {
  Json object = Json::object();
  for (const ReasonCount& entry : counts) object[entry.reason] = entry.count;
  return object;
}

const char* kind_name(CodeKind kind) {
  if (kind == CodeKind::bpf) return "bpf";
  return kind == CodeKind::kernel ? "kernel" : "user";
}

Json function_json(const FunctionRow& row) {
  return {{"name", row.name},
          {"module", row.module},
          {"kind", kind_name(row.kind)},
          {"self", amount_json(row.self)},
          {"total", amount_json(row.total)}};
}

Json own_code_json(const FunctionRow& row) {
  return {{"name", row.name}, {"module", row.module}, {"charged", amount_json(row.charged)}};
}

Json program_json(const MergedProgram* program) {
  const ProgramInfo& info = program->info;
  Json object{{"id", raw(info.id)}, {"name", info.name}, {"tag", info.tag}};
  if (info.info_read) object["type"] = info.type_name;
  object["hostname"] = program->host.hostname;
  object["total"] = amount_json(program->total);
  object["in_service"] = amount_json(program->in_service);
  add_counters_json(object, *program);
  return object;
}

Json line_json(const LineRow& row) {
  return {{"program_id", raw(row.program->info.id)},
          {"function", row.function},
          {"file", row.file},
          {"line", row.line},
          {"source", row.text},
          {"total", amount_json(row.total)}};
}

Json process_json(const ProcessName& process) {
  return {{"service", process.service}, {"hostname", process.hostname}, {"pid", process.pid}};
}

Json health_json(const Merged& merged) {
  const Health& health = merged.health;
  return {{"sampler", health.sampler},
          {"event", health.event},
          {"io", health.io},
          {"bpf", merged.any_host_sampled ? "host" : health.bpf},
          {"host_sampler", health.host_sampler},
          {"bpf_counters", health.bpf_counters},
          {"kernel_sampled", merged.all_kernel_sampled},
          {"rate_asked", health.rate_asked},
          {"rate_achieved", health.rate_achieved},
          {"samples", health.samples},
          {"host_samples", health.host_samples},
          {"samples_lost", counts_json(health.samples_lost)},
          {"stacks_cut", counts_json(health.stacks_cut)},
          {"gaps", counts_json(health.gaps)},
          {"uploads",
           {{"delivered", health.uploads.delivered},
            {"failed_tries", health.uploads.failed_tries},
            {"dropped", counts_json(health.uploads.dropped)}}},
          {"sampled_cpu_ns", health.sampled_cpu.count()},
          {"process_user_cpu_ns", health.process_user_cpu.count()},
          {"process_system_cpu_ns", health.process_system_cpu.count()},
          {"agent_cpu_ns", health.agent_cpu.count()},
          {"missing_batches", merged.read.missing_batches},
          {"damaged_files", merged.read.damaged_files},
          {"unreadable_files", merged.read.unreadable_files},
          {"warnings", findings(merged)}};
}

template <class Rows, class Convert>
Json rows_json(const Rows& rows, std::optional<std::size_t> most, Convert convert) {
  Json array = Json::array();
  for (const auto& row : rows) {
    if (array.size() == most) break;
    array.push_back(convert(row));
  }
  return array;
}

}  // namespace

std::string report_json(const Merged& merged, const Summary& summary,
                        std::optional<std::size_t> rows) {
  const Json report{{"processes", rows_json(merged.processes, std::nullopt, process_json)},
                    {"start_unix_ns", merged.profile.time.count()},
                    {"duration_ns", merged.profile.duration.count()},
                    {"batches", merged.batches},
                    {"cpu",
                     {{"total", amount_json(summary.service)},
                      {"user", amount_json(summary.user)},
                      {"kernel", amount_json(summary.kernel)},
                      {"bpf", amount_json(summary.bpf)},
                      {"truncated", amount_json(summary.truncated)}}},
                    {"functions", rows_json(summary.functions, rows, function_json)},
                    {"own_code", rows_json(summary.own_code, rows, own_code_json)},
                    {"bpf_programs", rows_json(summary.programs, rows, program_json)},
                    {"bpf_lines", rows_json(summary.lines, rows, line_json)},
                    {"health", health_json(merged)}};
  return dump(report);
}

}  // namespace sideband::tool
