#include "model/kinds.hpp"
#include "views/json.hpp"
#include "views/report/report_views.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

Json counts_json(const std::vector<ReasonCount>& counts) {
  Json object = Json::object();
  for (const ReasonCount& entry : counts) object[entry.reason] = entry.count;
  return object;
}

Json frame_json(const NamedFrame& frame) {
  return {{"name", frame.name},
          {"module", frame.module},
          {"kind", code_kind_name(frame.kind)},
          {"inlined", frame.inlined}};
}

Json program_json(const MergedProgram* program) {
  const ProgramInfo& info = program->info;
  Json object{{"id", raw(info.id)}, {"name", info.name}, {"tag", info.tag}};
  if (info.info_read) object["type"] = info.type_name;
  object["hostname"] = program->host.hostname;
  object["total"] = cpu_json(program->total);
  object["in_service"] = cpu_json(program->in_service);
  add_counters_json(object, *program);
  return object;
}

Json line_json(const LineRow& row) {
  return {{"program_id", raw(row.program->info.id)},
          {"function", row.function},
          {"file", row.file},
          {"line", row.line},
          {"source", row.text},
          {"total", cpu_json(row.total)}};
}

Json process_json(const ProcessName& process) {
  return {{"service", process.service}, {"hostname", process.hostname}, {"pid", process.pid}};
}

Json unsampled_json(const UnsampledCpu& gap) {
  return {{"reason", gap.reason},
          {"process", gap.process},
          {"pid", gap.pid},
          {"cpu_ns", gap.cpu.count()}};
}

Json health_json(const MergedProfile& merged) {
  const Health& health = merged.health;
  return {{"sampler", health.sampler},
          {"event", health.event},
          {"arrangement", health.arrangement},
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
          {"unsampled", rows_json(health.unsampled, std::nullopt, unsampled_json)},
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
          {"warnings", health_warnings(merged)}};
}

/// Converts the rows of a report. The keys of their amounts come from the kind's sample types.
class JsonReport {
 public:
  JsonReport(const ProfileKind& kind, std::optional<std::size_t> rows) : kind_{kind}, rows_{rows} {}

  template <class Row>
  [[nodiscard]] Json table(const std::vector<Row>& rows) const {
    return rows_json(rows, rows_, [this](const Row& row) { return this->of(row); });
  }

  [[nodiscard]] Json of(const Amount& amount) const { return amount_json(amount, kind_); }

  [[nodiscard]] Json of(const Breakdown& breakdown) const {
    Json object{{"total", of(breakdown.total)}};
    for (const BreakdownColumn& column : breakdown_columns(kind_))
      object[column.json_key] = of(breakdown.*column.member);
    return object;
  }

  [[nodiscard]] Json of(const FunctionRow& row) const {
    Json object = frame_json(row);
    object.update({{"self", of(row.self)}, {"total", of(row.total)}});
    return object;
  }

  [[nodiscard]] Json of(const SourceRow& row) const {
    return {{"function", row.function},
            {"file", row.file},
            {"line", row.line},
            {"self", of(row.self)},
            {"charged", of(row.charged)}};
  }

  [[nodiscard]] Json of(const CallRow& row) const {
    Json object = frame_json(row.function);
    object["total"] = of(row.total);
    return object;
  }

  [[nodiscard]] Json of(const Calls& calls) const {
    Json object = of(FunctionRow{calls.function, calls.self, calls.total, {}});
    object["callers"] = table(calls.callers);
    object["callees"] = table(calls.callees);
    return object;
  }

  [[nodiscard]] Json own_code(const std::vector<FunctionRow>& rows) const {
    return rows_json(rows, rows_, [this](const FunctionRow& row) -> Json {
      return {{"name", row.name},
              {"module", row.module},
              {"inlined", row.inlined},
              {"charged", of(row.charged)}};
    });
  }

  [[nodiscard]] Json groups(const GroupTable& groups) const {
    Json rows = Json::array();
    for (const GroupRow& row : groups.rows) {
      if (row.value && rows.size() == rows_) continue;
      rows.push_back({{"value", row.value ? Json(*row.value) : Json{}},
                      {"percent", percent(row.breakdown.total.weight, groups.whole.weight)}});
      rows.back().update(of(row.breakdown));
      if (kind_.stores_durations) rows.back()["estimated"] = of(row.breakdown.estimated);
    }
    return {{"by", groups.grouping.title}, {"rows", rows}};
  }

 private:
  const ProfileKind& kind_;
  std::optional<std::size_t> rows_;
};

Json probe_json(const ProbeSummary& probe, std::optional<std::size_t> rows) {
  const auto counts_json = [&](const ProbeSummary::ValueCounts& entries, const char* what) {
    return rows_json(entries, rows, [&](const auto& entry) -> Json {
      return {{what, entry.first}, {"hits", entry.second}};
    });
  };
  Json arguments = Json::object();
  for (const ProbeSummary::Argument& argument : probe.arguments)
    arguments[argument.name] = counts_json(argument.values, "value");
  const ProbeRecord& record = probe.record;
  return {{"name", record.name},
          {"definition", record.definition},
          {"sites", record.sites},
          {"hits", probe.hits},
          {"hits_per_second", probe.rate ? Json(*probe.rate) : Json{}},
          {"covered_ns", record.covered.count()},
          {"paused_ns", record.paused.count()},
          {"callers", counts_json(probe.callers, "name")},
          {"arguments", arguments}};
}

}  // namespace

std::string report_json(const MergedProfile& merged, const Report& report,
                        std::optional<std::size_t> rows) {
  const JsonReport json{merged.kind, rows};
  const Summary& summary = report.summary;
  const bool of_service = summary.scope == Scope::service;
  Json service = json.of(of_service ? summary.breakdown : Breakdown{});
  service["truncated"] = json.of(of_service ? summary.truncated : Amount{});
  const auto all = std::nullopt;
  Json result{{"processes", rows_json(merged.processes, all, process_json)},
              {"start_unix_ns", merged.profile.time.count()},
              {"duration_ns", merged.profile.duration.count()},
              {"batches", merged.batches},
              {"type", merged.kind.name},
              {"other_types", rows_json(merged.other_kinds, all, type_name)},
              {"label_keys", merged.label_keys},
              {std::string{merged.kind.name}, service},
              {"host", json.of(summary.host)}};
  if (merged.selection) {
    result["selection"] = {{"flags", merged.selection->flags},
                           {"whole", json.of(merged.selection->whole_service)},
                           {"whole_host", json.of(merged.selection->whole_host)}};
  }
  for (const GroupTable& groups : report.groups) result["groups"].push_back(json.groups(groups));
  if (!report.calls.empty()) result["calls"] = json.table(report.calls);
  result["functions"] = json.table(summary.functions);
  result["own_code"] = json.own_code(summary.own_code);
  result["lines"] = json.table(summary.source_lines);
  if (is_cpu(merged.kind.id)) {
    result["bpf_programs"] = rows_json(summary.programs, rows, program_json);
    result["bpf_lines"] = rows_json(summary.lines, rows, line_json);
  }
  for (const ProbeSummary& probe : report.probes)
    result["probes"].push_back(probe_json(probe, rows));
  if (report.trend != nullptr) {
    result["memory"] = {{"resident_bytes", merged.memory.resident_bytes},
                        {"anonymous_bytes", merged.memory.anonymous_bytes}};
    result["growth"] = report.trend->json(rows);
  }
  if (report.waits != nullptr) result["longest_waits"] = report.waits->json();
  if (report.requests != nullptr) result["requests"] = report.requests->json(rows);
  result["health"] = health_json(merged);
  return dump(result);
}

}  // namespace sideband::tool
