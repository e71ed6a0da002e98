#include "views/page/page.hpp"

#include <chrono>

#include "model/kinds.hpp"
#include "sideband/detail/elf/demangle.hpp"
#include "views/annotation/annotation.hpp"
#include "views/diff/diff_views.hpp"
#include "views/headings.hpp"
#include "views/kind_words.hpp"
#include "views/page/assets.hpp"
#include "views/page/stack_data.hpp"
#include "views/program_views.hpp"
#include "views/warnings.hpp"

namespace sideband::tool {
namespace {

std::string policy_source(const PageAsset& asset) {
  std::string hash;
  for (std::size_t at = 0; at < asset.sha256.size(); at += 2)
    hash += static_cast<char>(parse_unsigned(asset.sha256.substr(at, 2), 16).value_or(0));
  return concat("'sha256-", base64(hash), "'");
}

void write_page(std::span<const MergedProfile* const> sides, const Json& data, const Write& write) {
  write(concat(
      R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; )",
      "form-action 'none'; style-src ", policy_source(kPageStyle), "; script-src ",
      policy_source(kPageScript), R"(">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sideband</title>
<style>)",
      kPageStyle.text, "</style>\n</head>\n<body>\n", kPageBody,
      R"(<script type="application/json" id="data">{)"));
  write_stack_data(sides, write);
  write_timeline(sides.front()->timeline, write);
  write_members(data, write);
  write(concat("}</script>\n<script>", kPageScript.text, "</script>\n</body>\n</html>\n"));
}

Json text_lines(const std::vector<std::string>& lines) {
  return rows_json(lines, std::nullopt, printable);
}

Json source_data(const AnnotatedFunction& function) {
  const auto line = [](const AnnotatedLine& at) -> Json {
    return {{"place", printable(line_label(at.file, at.line))},
            {"text", printable(at.text)},
            {"self", at.cost.self.weight},
            {"helpers", at.cost.helpers.weight}};
  };
  return {{"name", printable(function.name)},
          {"lines", rows_json(function.lines, std::nullopt, line)}};
}

std::string origin_text(const MergedProgram& program) {
  if (program.loader) return concat(process_label(*program.loader), " ", program.loader->exe);
  if (program.holders.empty()) return "not seen";
  return concat("not seen; held by ", process_label(program.holders.front()));
}

Json programs_data(const MergedProfile& merged, const Summary& summary,
                   const std::vector<RecordingPath>& files) {
  // Annotating a program may take a pass over all files.
  constexpr std::size_t kMaxAnnotated = 20;
  Json programs = Json::array();
  for (const MergedProgram* program : summary.programs) {
    const ProgramInfo& info = program->info;
    const bool annotated = programs.size() < kMaxAnnotated && !program->total.empty();
    const Annotation source =
        annotated ? annotate(merged, *program, files, CodeListing::none, {}) : Annotation{};
    programs.push_back(
        {{"name", printable(info.name)},
         {"id", raw(info.id)},
         {"type", info.info_read ? printable(info.type_name) : "?"},
         {"loader", printable(origin_text(*program))},
         {"weight", program->total.weight},
         {"inService", program->in_service.weight},
         {"counted", program->counters ? Json(program->counters->time.count()) : Json{}},
         {"functions", rows_json(source.functions, std::nullopt, source_data)}});
  }
  return programs;
}

Json table_data(const ChangeTable& table) {
  const auto column = [](const Table::Column& at) -> Json {
    return {{"title", at.title}, {"number", at.fit == Table::Fit::number}};
  };
  const auto row = [&](std::vector<std::string> cells) {
    for (std::size_t at = 0; at < cells.size(); ++at) {
      if (table.columns[at].fit == Table::Fit::function) cells[at] = brief_name(cells[at]);
    }
    return text_lines(cells);
  };
  return {{"title", table.title},
          {"columns", rows_json(table.columns, std::nullopt, column)},
          {"rows", rows_json(table.rows, std::nullopt, row)}};
}

/// The data that the page of a profile and the page of a comparison share.
Json page_data(std::span<const MergedProfile* const> sides) {
  Json data;
  data["title"] = printable(service_names(*sides.back()));
  const ProfileKind& kind = sides.back()->kind;
  data["measure"] = kind.title;
  data["unit"] = kind.weight().unit;
  data["noun"] = noun_of(kind.weight());
  data["isCpu"] = is_cpu(kind.id);
  data["programs"] = data["tables"] = data["health"] = Json::array();
  for (const MergedProfile* merged : sides) {
    data["sides"].push_back(
        {{"samples", merged->profile.samples.size()},
         {"seconds", std::chrono::duration<double>{merged->profile.duration}.count()}});
  }
  return data;
}

}  // namespace

MergeOptions page_merging(const ProfileKind& kind) {
  return {
      .kind = kind, .extra_labels = {std::string{kServiceLabel}}, .timeline = !is_snapshot(kind)};
}

void write_profile_page(const MergedProfile& merged, const std::vector<RecordingPath>& files,
                        Scope scope, const Write& write) {
  const Summary summary = summarize(merged, scope);
  std::vector<std::string> heading{describe_recording(merged), describe_total(merged, summary)};
  if (merged.selection) heading.push_back(describe_selection(merged, summary));
  Json data = page_data(std::array{&merged});
  data["heading"] = text_lines(heading);
  if (is_cpu(merged.kind.id)) data["programs"] = programs_data(merged, summary, files);
  data["health"] = text_lines(describe_health(merged, summary));
  data["warnings"] = text_lines(health_warnings(merged));
  write_page(std::array{&merged}, data, write);
}

void write_diff_page(const Comparison& comparison, const Write& write) {
  Json data = page_data(comparison.sides);
  data["heading"] = text_lines(diff_heading(comparison));
  data["normalize"] = normalize_name(comparison.normalize);
  data["tables"] = rows_json(diff_tables(comparison, {}), std::nullopt, table_data);
  data["warnings"] = text_lines(diff_warnings(comparison));
  write_page(comparison.sides, data, write);
}

}  // namespace sideband::tool
