#include <algorithm>
#include <span>

#include "sideband/detail/elf/demangle.hpp"
#include "views/headings.hpp"
#include "views/kind_words.hpp"
#include "views/report/report_views.hpp"
#include "views/table.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

class TextReport {
 public:
  TextReport(const MergedProfile& merged, const Report& report, const TextLayout& layout)
      : merged_{merged},
        summary_{report.summary},
        report_{report},
        layout_{layout},
        names_{layout.fit(Fit::function)} {}

  std::string render() && {
    add_heading();
    if (report_.requests != nullptr) {
      text_ += report_.requests->text(layout_);
      add_health();
      return std::move(text_);
    }
    if (report_.trend != nullptr) text_ += report_.trend->text(layout_);
    if (is_probe(merged_.kind.id)) text_ += probes_text(report_.probes, layout_);
    for (const GroupTable& groups : report_.groups) add_groups(groups);
    add_calls();
    add_functions();
    add_own_code();
    add_source_lines();
    if (report_.waits != nullptr) text_ += report_.waits->text(layout_);
    if (is_cpu(merged_.kind.id) && has_to_do_with_bpf(merged_)) {
      add_programs();
      add_lines();
    }
    if (!is_probe(merged_.kind.id)) text_ += probes_text(report_.probes, layout_);
    add_health();
    return std::move(text_);
  }

 private:
  using Fit = Table::Fit;

  static constexpr std::size_t kLongTable = 10;
  static constexpr std::size_t kShortTable = 5;

  void add_line(std::string_view line, std::string_view indent = "") {
    text_ += wrap(line, indent, layout_.width);
  }

  template <class Row>
  [[nodiscard]] std::span<const Row> top(const std::vector<Row>& rows, std::size_t usual) const {
    return {rows.data(), std::min(rows.size(), layout_.rows.value_or(usual))};
  }

  void add_table(std::string_view title, std::size_t shown, std::size_t all, const Table& table) {
    text_ += '\n';
    add_line(table_title(title, shown, all));
    text_ += table.render(layout_.width);
  }

  [[nodiscard]] std::string share(const Amount& amount) const {
    return format_percent(percent(amount.weight, summary_.breakdown.total.weight));
  }

  [[nodiscard]] std::string weight(const Amount& amount) const {
    return format_weight(merged_.kind, amount.weight);
  }

  [[nodiscard]] std::string of_a_core(const Amount& amount) const {
    return format_percent(percent(amount.time(), merged_.profile.duration));
  }

  void add_heading() {
    add_line(describe_recording(merged_));
    if (merged_.selection) add_line(describe_selection(merged_, summary_));
    if (report_.requests == nullptr) add_line(describe_total(merged_, summary_));
    if (merged_.memory.resident_bytes != 0) add_line(describe_memory(merged_, summary_));
    const std::string choices = describe_choices(merged_);
    if (!choices.empty()) add_line(choices);
  }

  void add_groups(const GroupTable& groups) {
    const std::vector<BreakdownColumn> parts = measured_columns(merged_, summary_.breakdown);
    std::vector<Table::Column> columns{{"share", Fit::number},
                                       {weight_title(merged_.kind), Fit::number}};
    for (const BreakdownColumn& part : parts) columns.push_back({part.title, Fit::number});
    columns.push_back({printable(groups.grouping.title), layout_.fit(Fit::text)});
    Table table{columns};
    std::size_t shown = 0;
    bool any_estimated = false;
    for (const GroupRow& row : groups.rows) {
      // The samples without a value are shown however many rows there are.
      if (row.value && shown >= layout_.rows.value_or(kLongTable)) continue;
      std::vector<std::string> cells{
          format_percent(percent(row.breakdown.total.weight, groups.whole.weight)),
          concat(is_estimated(groups, row) ? "~" : "", weight(row.breakdown.total))};
      any_estimated = any_estimated || is_estimated(groups, row);
      for (const BreakdownColumn& part : parts) cells.push_back(weight(row.breakdown.*part.member));
      cells.push_back(row.value.value_or("(none)"));
      table.add(cells);
      ++shown;
    }
    add_table(concat("By ", groups.grouping.title), shown, groups.rows.size(), table);
    if (any_estimated) add_line("~ is estimated from samples", "  ");
  }

  /// Where all is sampled, only the figures of single requests are marked.
  [[nodiscard]] bool is_estimated(const GroupTable& groups, const GroupRow& row) const {
    return merged_.kind.value && !row.breakdown.estimated.empty() &&
           (merged_.kind.stores_durations || is_id_key(groups.grouping.label));
  }

  void add_calls() {
    constexpr std::size_t kFunctions = 3;
    const auto shown = top(report_.calls, kFunctions);
    for (const Calls& calls : shown) {
      Table table{{{"", Fit::text},
                   {"share", Fit::number},
                   {weight_title(merged_.kind), Fit::number},
                   {"function", names_},
                   {"in", Fit::text}}};
      const auto add = [&](const char* role, const NamedFrame& frame, const Amount& amount) {
        table.add({role, share(amount), weight(amount), frame.name, place_of(frame)});
      };
      const auto callers = top(calls.callers, kShortTable);
      const auto callees = top(calls.callees, kShortTable);
      for (const CallRow& row : callers) add("caller", row.function, row.total);
      add("total", calls.function, calls.total);
      add("self", calls.function, calls.self);
      for (const CallRow& row : callees) add("callee", row.function, row.total);
      const std::string& name = calls.function.name;
      add_table(concat("Callers and callees of ", layout_.full_names ? name : brief_name(name)),
                callers.size() + callees.size(), calls.callers.size() + calls.callees.size(),
                table);
    }
    if (shown.size() == report_.calls.size()) return;
    add_line(concat(counted(report_.calls.size() - shown.size(), "more function matches",
                            "more functions match"),
                    "; -n 0 shows all"));
  }

  void add_functions() {
    if (summary_.functions.empty()) return;
    Table table{
        {{"self", Fit::number}, {"total", Fit::number}, {"function", names_}, {"in", Fit::text}}};
    const auto rows = top(summary_.functions, kLongTable);
    for (const FunctionRow& row : rows) {
      table.add({share(row.self), share(row.total), row.name, place_of(row)});
    }
    add_table(words_.functions_title, rows.size(), summary_.functions.size(), table);
  }

  void add_own_code() {
    if (summary_.own_code.empty()) return;
    Table table{
        {{"share", Fit::number}, {weight_title(merged_.kind), Fit::number}, {"function", names_}}};
    const auto rows = top(summary_.own_code, kShortTable);
    for (const FunctionRow& row : rows)
      table.add({share(row.charged), weight(row.charged), row.name});
    add_table(concat("Your code, with the ", words_.caused, " that it causes"), rows.size(),
              summary_.own_code.size(), table);
  }

  void add_source_lines() {
    if (summary_.source_lines.empty()) return;
    Table table{{{"share", Fit::number},
                 {"self", Fit::number},
                 {"line", layout_.fit(Fit::text)},
                 {"function", names_}}};
    const auto rows = top(summary_.source_lines, kShortTable);
    for (const SourceRow& row : rows) {
      table.add(
          {share(row.charged), share(row.self), line_label(row.file, row.line), row.function});
    }
    add_table(concat(words_.source_lines_title, ", with callees that have no lines"), rows.size(),
              summary_.source_lines.size(), table);
  }

  void add_programs() {
    const std::string_view where =
        merged_.any_host_sampled ? "on the whole host" : "under the service's threads";
    if (summary_.programs.empty()) return;
    const bool counting = merged_.health.bpf_counters;
    std::vector<Table::Column> columns{
        {"time", Fit::number}, {"of a core", Fit::number}, {"in service", Fit::number},
        {"id", Fit::number},   {"type", Fit::text},        {"program", layout_.fit(Fit::text)}};
    if (counting)
      columns.insert(columns.begin() + 2, {{"counted", Fit::number}, {"runs", Fit::number}});
    Table table{columns};
    const auto rows = top(summary_.programs, kShortTable);
    for (const MergedProgram* program : rows) {
      const ProgramInfo& info = program->info;
      std::vector<std::string> cells{
          format_time(program->total.time()),      of_a_core(program->total),
          format_time(program->in_service.time()), std::to_string(raw(info.id)),
          info.info_read ? info.type_name : "?",   info.name};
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
                 {"function", layout_.fit(Fit::text)},
                 {"line", Fit::text},
                 {has_text ? "source" : "", Fit::text}}};
    for (const LineRow& row : rows) {
      table.add({format_time(row.total.time()),
                 format_percent(percent(row.total.weight, row.program->total.weight)),
                 std::to_string(raw(row.program->info.id)), row.function,
                 line_label(row.file, row.line), row.text});
    }
    add_table("Hottest BPF lines, with the helpers that they call", rows.size(),
              summary_.lines.size(), table);
  }

  void add_health() {
    text_ += merged_.selection ? "\nHealth, of the whole batches that were selected from\n"
                               : "\nHealth\n";
    for (const std::string& line : describe_health(merged_, summary_)) add_line(line, "  ");
    for (const std::string& warning : health_warnings(merged_)) add_line(warning, "  ! ");
  }

  const MergedProfile& merged_;
  const Summary& summary_;
  const Report& report_;
  TextLayout layout_;
  Fit names_;
  KindWords words_ = words_for(merged_.kind);
  std::string text_;
};

}  // namespace

std::string report_text(const MergedProfile& merged, const Report& report,
                        const TextLayout& layout) {
  return TextReport{merged, report, layout}.render();
}

}  // namespace sideband::tool
