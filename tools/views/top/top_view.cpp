#include "views/top/top_view.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "sideband/detail/config/values.hpp"
#include "util/numbers.hpp"
#include "views/headings.hpp"
#include "views/json.hpp"
#include "views/kind_words.hpp"
#include "views/program_views.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

std::string program_key(const MergedProgram& program) {
  return concat(program.boot_id, " ", std::to_string(raw(program.info.id)));
}

std::string origin_of(const MergedProgram& program) {
  if (program.loader) return process_label(*program.loader);
  return program.holders.empty() ? "" : concat("held by ", process_label(program.holders.front()));
}

}  // namespace

void TopView::update(MergedProfile merged) {
  merged_ = std::move(merged);
  summary_ = merged_.batches == 0 ? Summary{} : summarize(merged_);
}

std::string TopView::share(Nanos time) const {
  return format_percent(percent(time, merged_.profile.duration));
}

std::vector<TopView::Row> TopView::program_rows() const {
  std::vector<Row> rows;
  for (const MergedProgram& program : merged_.programs.all()) {
    const bool gone = program.unload_time != Nanos{};
    if (gone && program.cost() == Nanos{}) continue;
    const RunCounters runs = program.counters.value_or(RunCounters{});
    const bool counting = merged_.health.bpf_counters;
    const ProgramInfo& info = program.info;
    rows.push_back(
        {program_key(program),
         info.name,
         program.cost(),
         runs.count,
         raw(info.id),
         {share(program.total.time()),
          counting ? concat(samples_disagree(merged_, program) ? "! " : "", share(runs.time)) : "-",
          counting ? fixed(rate_over(runs.count, merged_.profile.duration), 0) : "-",
          std::to_string(raw(info.id)), info.info_read ? info.type_name : "?",
          concat(info.name, gone ? " (unloaded)" : ""), origin_of(program)},
         &program});
  }
  return rows;
}

std::vector<TopView::Row> TopView::function_rows() const {
  std::vector<Row> rows;
  rows.reserve(summary_.functions.size());
  for (const FunctionRow& row : summary_.functions) {
    rows.push_back({concat(row.module, " ", row.name),
                    row.name,
                    row.self.time(),
                    static_cast<std::uint64_t>(row.self.samples),
                    rows.size(),
                    {format_weight(merged_.kind, row.self.weight),
                     format_weight(merged_.kind, row.total.weight), row.name, row.module}});
  }
  return rows;
}

std::vector<TopView::Row> TopView::code_rows() const {
  std::map<std::string, Row> rows;
  for (const LineRow& line : summary_.lines) {
    const bool of_lines = path_.size() == 2;
    if (program_key(*line.program) != path_.front().key ||
        (of_lines && line.function != path_.back().key))
      continue;
    const std::string name = of_lines ? line_label(line.file, line.line) : line.function;
    Row& row = rows[name];
    row.key = row.name = name;
    row.cpu += line.total.time();
    row.number = of_lines ? static_cast<std::uint64_t>(line.line) : 0;
    row.cells = {share(row.cpu), format_percent(percent(row.cpu, line.program->total.time())),
                 name};
    if (of_lines) row.cells.push_back(line.text);
  }
  std::vector<Row> listed;
  listed.reserve(rows.size());
  for (auto& [name, row] : rows) listed.push_back(std::move(row));
  return listed;
}

std::vector<TopView::Row> TopView::rows() const {
  std::vector<Row> rows = path_.empty() ? program_rows() : code_rows();
  if (shows_functions_) rows = function_rows();
  const std::size_t first_text = path_.empty() && !shows_functions_ ? 3 : 2;
  std::erase_if(rows, [&](const Row& row) {
    return std::none_of(row.cells.begin() + static_cast<long>(first_text), row.cells.end(),
                        [&](const std::string& cell) {
                          return lowercase(cell).find(lowercase(filter_)) != std::string::npos;
                        });
  });
  std::stable_sort(rows.begin(), rows.end(), [&](const Row& left, const Row& right) {
    if (order_ == TopOrder::name && left.name != right.name) return left.name < right.name;
    if (order_ == TopOrder::runs && left.runs != right.runs) return left.runs > right.runs;
    if (order_ != TopOrder::id && left.cpu != right.cpu) return left.cpu > right.cpu;
    return left.number < right.number;
  });
  return rows;
}

std::size_t TopView::position(const std::vector<Row>& rows) const {
  const auto found =
      std::find_if(rows.begin(), rows.end(), [&](const Row& row) { return row.key == selected_; });
  return found == rows.end() ? 0 : static_cast<std::size_t>(found - rows.begin());
}

Table TopView::empty_table() const {
  using Fit = Table::Fit;
  if (shows_functions_)
    return Table{{{"self", Fit::number},
                  {"total", Fit::number},
                  {"function", Fit::function},
                  {"in", Fit::text}}};
  if (path_.empty()) {
    return Table{{{"sampled", Fit::number},
                  {"counted", Fit::number},
                  {"runs/s", Fit::number},
                  {"id", Fit::number},
                  {"type", Fit::text},
                  {"program", Fit::text},
                  {"loader", Fit::text}}};
  }
  std::vector<Table::Column> columns{{"sampled", Fit::number},
                                     {"of program", Fit::number},
                                     {path_.size() == 1 ? "function" : "line", Fit::text}};
  if (path_.size() == 2) columns.push_back({"source", Fit::text});
  return Table{columns};
}

TopView::Page TopView::page(std::size_t width) const {
  constexpr std::array<std::string_view, 4> kOrders{"cpu", "runs", "name", "id"};
  if (merged_.batches == 0) return {{"Waiting for the first batch.", ""}, {}, {}, 0};
  const std::vector<Row> shown = rows();
  Table table = empty_table();
  for (const Row& row : shown) table.add(row.cells);

  const std::string_view scope =
      merged_.any_host_sampled ? "BPF programs" : "The service's BPF programs";
  Page page{{printable(concat(path_.empty() ? scope : path_.back().name, " on ",
                              merged_.processes.begin()->hostname, ": ",
                              format_time(merged_.profile.duration), " to ",
                              format_utc(Nanos{merged_.time.end()}))),
             printable(concat("In percent of a core, by ", kOrders[raw(order_)],
                              filter_.empty() ? "" : ", matching ", filter_)),
             ""},
            {},
            merged_.health.notes,
            position(shown)};
  if (shows_functions_) {
    page.heading[0] = printable(describe_recording(merged_));
    page.heading[1] = printable(
        concat(describe_total(merged_, summary_), filter_.empty() ? "" : "; matching ", filter_));
  }
  const std::string text = table.render(width);
  std::string_view lines = text;
  page.heading.emplace_back(take_until(lines, '\n'));
  while (!lines.empty()) page.rows.emplace_back(take_until(lines, '\n'));
  for (const std::string& warning : program_warnings(merged_)) page.warnings.push_back(warning);
  return page;
}

std::string TopView::json() const {
  if (shows_functions_) {
    return dump(rows_json(rows(), std::nullopt, [&](const Row& row) -> Json {
      const FunctionRow& function = summary_.functions[row.number];
      return {{"name", function.name},
              {"module", function.module},
              {"self", amount_json(function.self, merged_.kind)},
              {"total", amount_json(function.total, merged_.kind)}};
    }));
  }
  ProgramList shown;
  for (const Row& row : rows()) shown[shown.add(*row.program)] = *row.program;
  return programs_json(shown, merged_.profile.duration);
}

void TopView::move(long rows_down) {
  const std::vector<Row> shown = rows();
  if (shown.empty()) return;
  const long wanted = static_cast<long>(position(shown)) + rows_down;
  selected_ =
      shown[static_cast<std::size_t>(std::clamp(wanted, 0L, static_cast<long>(shown.size()) - 1))]
          .key;
}

void TopView::enter() {
  const std::vector<Row> shown = rows();
  if (shown.empty() || shows_functions_ || path_.size() == 2) return;
  path_.push_back(shown[position(shown)]);
  path_.back().program = nullptr;  // The next update would leave it dangling.
  selected_.clear();
  filter_.clear();
}

void TopView::leave() {
  if (!filter_.empty() || path_.empty()) return filter_.clear();
  selected_ = path_.back().key;
  path_.pop_back();
}

void TopView::next_order() {
  order_ = order_ == TopOrder::id ? TopOrder::cpu : static_cast<TopOrder>(raw(order_) + 1);
}

}  // namespace sideband::tool
