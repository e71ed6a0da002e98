#include <algorithm>
#include <cmath>
#include <map>

#include "views/diff/diff_views.hpp"
#include "views/headings.hpp"
#include "views/kind_words.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

constexpr std::array<std::string_view, 2> kSideNames{"Before", "After"};

struct ChangeTable {
  std::string title;
  std::vector<Table::Column> columns;
  std::vector<std::vector<std::string>> rows;
};

std::string format_normalized(const Comparison& comparison, double value) {
  if (comparison.normalize == Normalize::share) return format_percent(100 * value);
  const std::string_view rate = comparison.normalize == Normalize::time ? "/s" : "";
  return concat(format_weight(comparison.sides[0]->kind, value, rate.empty() ? 0 : 1), rate);
}

std::vector<std::string> change_cells(const Comparison& comparison, const Change& change) {
  const double difference = change.difference();
  const char* note = change.amounts[0].empty() ? "new" : "";
  if (change.amounts[1].empty()) note = "gone";
  return {format_normalized(comparison, change.before), format_normalized(comparison, change.after),
          concat(difference < 0 ? "-" : "+", format_normalized(comparison, std::abs(difference))),
          change.within_noise() ? "noise" : note};
}

/// `describe(row)` gives a row's change, and the cells under `columns`.
template <class Row, class Describe>
ChangeTable change_table(const Comparison& comparison, std::string_view title,
                         const std::vector<Table::Column>& columns, const std::vector<Row>& rows,
                         std::size_t limit, Describe describe) {
  using Fit = Table::Fit;
  ChangeTable table{
      {},
      {{"before", Fit::number}, {"after", Fit::number}, {"change", Fit::number}, {"", Fit::whole}},
      {}};
  table.columns.insert(table.columns.end(), columns.begin(), columns.end());
  std::size_t all = 0;
  for (const Row& row : rows) {
    const auto [change, names] = describe(row);
    if ((change.amounts[0].empty() && change.amounts[1].empty()) || ++all > limit) continue;
    std::vector<std::string>& cells = table.rows.emplace_back(change_cells(comparison, change));
    cells.insert(cells.end(), names.begin(), names.end());
  }
  table.title = table_title(title, table.rows.size(), all);
  return table;
}

bool any_change_beyond_noise(const Comparison& comparison) {
  const auto first_row_changed = [](const auto& rows) {
    return !rows.empty() && !rows.front().total.within_noise();
  };
  return first_row_changed(comparison.by_total) || first_row_changed(comparison.programs) ||
         first_row_changed(comparison.lines) ||
         (!comparison.functions.empty() && !comparison.functions.front().self.within_noise());
}

/// For each native module, by its file's name, whether it has source lines.
std::map<std::string_view, bool> modules_with_lines(const Profile& profile) {
  std::map<std::string_view, bool> modules;
  for (const Location& location : profile.locations) {
    if (location.mapping == MappingId{} || code_kind(profile, location.id) == CodeKind::bpf)
      continue;
    bool& lines = modules[base_name(profile.at(profile.at(location.mapping).file))];
    lines = lines || location.lines.back().line != 0;
  }
  return modules;
}

std::vector<ChangeTable> diff_tables(const Comparison& comparison, const TextLayout& layout) {
  using Fit = Table::Fit;
  using Cells = std::pair<Change, std::vector<std::string>>;
  const std::size_t many = layout.rows.value_or(10);
  const std::size_t few = layout.rows.value_or(5);
  const std::vector<Table::Column> functions{{"function", layout.fit(Fit::function)},
                                             {"in", Fit::text}};
  const Fit name = layout.fit(Fit::text);
  std::vector<ChangeTable> tables{
      change_table(comparison, "Functions, in themselves", functions, comparison.functions, many,
                   [](const FunctionChange& row) {
                     return Cells{row.self, {row.function.name, place_of(row.function)}};
                   }),
      change_table(comparison, "Functions, with all that they call", functions, comparison.by_total,
                   many,
                   [](const FunctionChange& row) {
                     return Cells{row.total, {row.function.name, place_of(row.function)}};
                   }),
      change_table(comparison, "BPF programs", {{"program", name}}, comparison.programs, few,
                   [](const ProgramChange& row) {
                     return Cells{row.total, {row.name}};
                   }),
      change_table(
          comparison, "BPF lines", {{"function", name}, {"line", Fit::text}, {"source", Fit::text}},
          comparison.lines, few, [](const LineChange& row) {
            return Cells{row.total, {row.function, line_label(row.file, row.line), row.text}};
          })};
  std::erase_if(tables, [](const ChangeTable& table) { return table.rows.empty(); });
  return tables;
}

}  // namespace

std::vector<std::string> diff_heading(const Comparison& comparison) {
  constexpr std::array<std::string_view, 3> kCompared{"Shares of each side's ", "Rates of ",
                                                      "Amounts of "};
  std::vector<std::string> lines;
  for (std::size_t side = 0; side < 2; ++side) {
    const MergedProfile& merged = *comparison.sides[side];
    lines.push_back(
        concat(kSideNames[side], ": ", describe_recording(merged),
               merged.selection ? concat(", selected by ", merged.selection->flags) : "", ". ",
               describe_amount(merged, comparison.totals[side])));
  }
  lines.push_back(concat(kCompared.at(raw(comparison.normalize)), comparison.sides[0]->kind.title,
                         " are compared. ",
                         any_change_beyond_noise(comparison)
                             ? "A change under three standard errors is marked as noise."
                             : "Every change is within sampling noise."));
  if (comparison.normalize == Normalize::share && comparison.sides[0]->selection &&
      comparison.sides[0]->selection->filters_samples)
    lines.push_back(concat("Shares are of the selection; --normalize ",
                           is_snapshot(comparison.sides[0]->kind) ? "none" : "time",
                           " shows whether that grew."));
  if (has_paused(*comparison.sides[0]) || has_paused(*comparison.sides[1]))
    lines.emplace_back(
        "A probe paused, and its hits in that time are missing: a change may be only that.");
  return lines;
}

std::vector<std::string> diff_warnings(const Comparison& comparison) {
  std::vector<std::string> warnings;
  for (std::size_t side = 0; side < 2; ++side) {
    if (const std::string& unmatched = comparison.sides[side]->unmatched; !unmatched.empty())
      warnings.push_back(concat(kSideNames[side], ": ", unmatched));
    for (const std::string& warning : health_warnings(*comparison.sides[side]))
      warnings.push_back(concat(kSideNames[side], ": ", warning));
  }
  const MergedProfile& before = *comparison.sides[0];
  const MergedProfile& after = *comparison.sides[1];
  if (before.all_kernel_sampled != after.all_kernel_sampled)
    warnings.emplace_back("only one side sampled the kernel, so its functions seem to come or go");
  if (before.any_host_sampled != after.any_host_sampled && !comparison.programs.empty())
    warnings.emplace_back("only one side has other processes' BPF time; try --scope self");
  const auto earlier = modules_with_lines(before.profile);
  for (const auto& [name, lines] : modules_with_lines(after.profile)) {
    if (const auto same = earlier.find(name); same != earlier.end() && same->second != lines)
      warnings.push_back(concat("only one side has lines for ", name,
                                ", so its inlined functions seem to come or go; try --debug-dir"));
  }
  return warnings;
}

std::string diff_text(const Comparison& comparison, const TextLayout& layout) {
  std::string text;
  for (const std::string& line : diff_heading(comparison)) text += wrap(line, "", layout.width);
  for (const ChangeTable& changes : diff_tables(comparison, layout)) {
    Table table{changes.columns};
    for (const std::vector<std::string>& cells : changes.rows) table.add(cells);
    text += concat("\n", changes.title, "\n", table.render(layout.width));
  }
  const std::vector<std::string> warnings = diff_warnings(comparison);
  if (!warnings.empty()) text += "\nHealth\n";
  for (const std::string& warning : warnings) text += wrap(warning, "  ! ", layout.width);
  return text;
}

}  // namespace sideband::tool
