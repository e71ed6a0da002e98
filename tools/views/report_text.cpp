#include <algorithm>
#include <set>
#include <span>

#include "views/findings.hpp"
#include "views/numbers.hpp"
#include "views/report_views.hpp"
#include "views/table.hpp"

namespace sideband::tool {
namespace {

using Fit = Table::Fit;

std::string list_names(const std::set<std::string>& names, std::string_view plural) {
  constexpr std::size_t kMostListed = 4;
  if (names.size() > kMostListed) return concat(std::to_string(names.size()), " ", plural);
  std::string list;
  for (const std::string& name : names) list += concat(list.empty() ? "" : ", ", name);
  return list;
}

class TextReport {
 public:
  TextReport(const Merged& merged, const Summary& summary, std::optional<std::size_t> rows,
             std::size_t width)
      : merged_{merged}, summary_{summary}, rows_{rows}, width_{width} {}

  std::string render() && {
    add_heading();
    add_functions();
    add_own_code();
    add_programs();
    add_lines();
    add_health();
    return std::move(text_);
  }

 private:
  static constexpr std::size_t kLongTable = 10;
  static constexpr std::size_t kShortTable = 5;

  void add_line(std::string_view line, std::string_view indent = "") {
    text_ += wrap(line, indent, width_);
  }

  template <class Row>
  [[nodiscard]] std::span<const Row> top(const std::vector<Row>& rows, std::size_t usual) const {
    return {rows.data(), std::min(rows.size(), rows_.value_or(usual))};
  }

  void add_table(std::string_view title, std::size_t shown, std::size_t all, const Table& table) {
    text_ += '\n';
    add_line(shown < all
                 ? concat(title, " (", std::to_string(shown), " of ", std::to_string(all), ")")
                 : title);
    text_ += table.render(width_);
  }

  [[nodiscard]] std::string share(const Amount& amount) const {
    return format_percent(percent(amount.cpu, summary_.service.cpu));
  }

  [[nodiscard]] std::string of_a_core(const Amount& amount) const {
    return format_percent(percent(amount.cpu, merged_.profile.duration));
  }

  void add_heading() {
    std::set<std::string> services;
    std::set<std::string> hosts;
    for (const ProcessName& process : merged_.processes) {
      services.insert(process.service);
      hosts.insert(process.hostname);
    }
    const std::size_t count = merged_.processes.size();
    const std::string who = count == 1
                                ? concat("pid ", std::to_string(merged_.processes.begin()->pid))
                                : counted(count, "process", "processes");
    add_line(concat(list_names(services, "services"), " (", who, ") on ",
                    list_names(hosts, "hosts"), ": ", format_time(merged_.profile.duration),
                    " from ", format_utc(merged_.profile.time)));
    if (summary_.service.samples == 0) {
      return add_line("No samples of the service: it was idle, or ran too briefly.");
    }
    const char* const without_kernel = merged_.health.sampler == "timer"
                                           ? "time in the kernel counts as its caller's"
                                           : "user code only";
    const std::string parts = merged_.all_kernel_sampled || summary_.kernel.samples != 0
                                  ? concat(share(summary_.user), " user, ", share(summary_.kernel),
                                           " kernel, ", share(summary_.bpf), " BPF")
                                  : without_kernel;
    add_line(concat("CPU time ", format_time(summary_.service.cpu), ", ",
                    of_a_core(summary_.service), " of a core: ", parts));
  }

  void add_functions() {
    if (summary_.functions.empty()) return;
    Table table{{{"self", Fit::number},
                 {"total", Fit::number},
                 {"function", Fit::function},
                 {"in", Fit::text}}};
    const auto rows = top(summary_.functions, kLongTable);
    for (const FunctionRow& row : rows) {
      table.add({share(row.self), share(row.total), row.name, row.module});
    }
    add_table("Hottest functions", rows.size(), summary_.functions.size(), table);
  }

  void add_own_code() {
    if (summary_.own_code.empty()) return;
    Table table{{{"share", Fit::number}, {"time", Fit::number}, {"function", Fit::function}}};
    const auto rows = top(summary_.own_code, kShortTable);
    for (const FunctionRow& row : rows) {
      table.add({share(row.charged), format_time(row.charged.cpu), row.name});
    }
    add_table("Your code, with the library, kernel and BPF time that it causes", rows.size(),
              summary_.own_code.size(), table);
  }

  void add_programs() {
    const std::string_view where =
        merged_.any_host_sampled ? "on the whole host" : "under the service's threads";
    if (summary_.programs.empty()) {
      if (merged_.health.bpf == "off" && !merged_.any_host_sampled) return;
      text_ += '\n';
      return add_line(concat("No BPF program was sampled ", where, "."));
    }
    const bool counting = merged_.health.bpf_counters;
    std::vector<Table::Column> columns{{"time", Fit::number},       {"of a core", Fit::number},
                                       {"in service", Fit::number}, {"id", Fit::number},
                                       {"type", Fit::text},         {"program", Fit::text}};
    if (counting)
      columns.insert(columns.begin() + 2, {{"counted", Fit::number}, {"runs", Fit::number}});
    Table table{columns};
    const auto rows = top(summary_.programs, kShortTable);
    for (const MergedProgram* program : rows) {
      const ProgramInfo& info = program->info;
      std::vector<std::string> cells{
          format_time(program->total.cpu),       of_a_core(program->total),
          format_time(program->in_service.cpu),  std::to_string(raw(info.id)),
          info.info_read ? info.type_name : "?", info.name};
      const RunCounters runs = program->counters.value_or(RunCounters{});
      const std::string time =
          concat(samples_disagree(merged_, *program) ? "! " : "", format_time(runs.time));
      if (counting) cells.insert(cells.begin() + 2, {time, std::to_string(runs.count)});
      table.add(cells);
    }
    add_table(concat("BPF programs ", where), rows.size(), summary_.programs.size(), table);
  }

  void add_lines() {
    if (summary_.lines.empty()) return;
    const auto rows = top(summary_.lines, kShortTable);
    const bool has_text =
        std::any_of(rows.begin(), rows.end(), [](const LineRow& row) { return !row.text.empty(); });
    Table table{{{"time", Fit::number},
                 {"of program", Fit::number},
                 {"id", Fit::number},
                 {"function", Fit::text},
                 {"line", Fit::text},
                 {has_text ? "source" : "", Fit::text}}};
    for (const LineRow& row : rows) {
      table.add({format_time(row.total.cpu),
                 format_percent(percent(row.total.cpu, row.program->total.cpu)),
                 std::to_string(raw(row.program->info.id)), row.function,
                 line_label(row.file, row.line), row.text});
    }
    add_table("Hottest BPF lines, with the helpers that they call", rows.size(),
              summary_.lines.size(), table);
  }

  void add_health() {
    const Health& health = merged_.health;
    const Nanos process =
        Nanos{saturating_sum(health.process_user_cpu.count(), health.process_system_cpu.count())};
    text_ += "\nHealth\n";
    std::string sampling =
        concat(counted(health.samples, "sample", "samples"), " by ", health.sampler, " at ",
               fixed(health.rate_achieved, 0), " Hz (asked ", std::to_string(health.rate_asked),
               "), ", std::to_string(total(health.samples_lost)), " lost");
    if (summary_.service.samples != 0) {
      // Rounded down, so that 100% means all.
      const double whole = 100 - percent(summary_.truncated.cpu, summary_.service.cpu);
      sampling +=
          concat(", ", format_percent(static_cast<int>(whole * 10) / 10.0), " of stacks whole");
    }
    add_line(sampling, "  ");
    add_line(concat("They cover ", fixed(percent(health.sampled_cpu, process), 0), "% of the ",
                    format_time(process), " of CPU time by getrusage; the agent used ",
                    format_time(health.agent_cpu), " of that"),
             "  ");
    if (!merged_.any_host_sampled && !health.host_sampler.empty()) {
      add_line(concat("The host's other BPF programs are sampled by ", health.host_sampler), "  ");
    }
    for (const std::string& finding : findings(merged_)) add_line(finding, "  ! ");
  }

  const Merged& merged_;
  const Summary& summary_;
  std::optional<std::size_t> rows_;
  std::size_t width_;
  std::string text_;
};

}  // namespace

std::string report_text(const Merged& merged, const Summary& summary,
                        std::optional<std::size_t> rows, std::size_t width) {
  return TextReport{merged, summary, rows, width}.render();
}

}  // namespace sideband::tool
