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

/// All text from a recording goes through here. Every `<` is escaped, so none can close the
/// element.
void write_json(std::string_view id, const Json& json, const Write& write) {
  write(concat(R"(<script type="application/json" id=")", id, "\">"));
  const std::string text = json.dump(-1, ' ', true, Json::error_handler_t::replace);
  Bytes rest = text;
  for (std::size_t at = 0; (at = rest.find('<')) != Bytes::npos; rest.remove_prefix(at + 1)) {
    write(rest.substr(0, at));
    write("\\u003c");
  }
  write(rest);
  write("</script>\n");
}

void write_start(const Write& write) {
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
      kPageStyle.text, "</style>\n</head>\n<body>\n", kPageBody));
}

void write_end(const Write& write) {
  write(concat("<script>", kPageScript.text, "</script>\n</body>\n</html>\n"));
}

Json text_lines(const std::vector<std::string>& lines) {
  return rows_json(lines, std::nullopt, printable);
}

std::string origin_text(const MergedProgram& program) {
  if (program.loader) return concat(process_label(*program.loader), " ", program.loader->exe);
  if (program.holders.empty()) return "not seen";
  return concat("not seen; held by ", process_label(program.holders.front()));
}

Json programs_data(const MergedProfile& merged, const Summary& summary) {
  if (!is_cpu(merged.kind.id) || !has_to_do_with_bpf(merged)) return Json::array();
  return rows_json(summary.programs, std::nullopt, [&](const MergedProgram* program) -> Json {
    const ProgramInfo& info = program->info;
    return {{"key", std::to_string(program - merged.programs.all().data())},
            {"name", printable(info.name)},
            {"id", raw(info.id)},
            {"type", info.info_read ? printable(info.type_name) : "?"},
            {"loader", printable(origin_text(*program))},
            {"counted", program->counters ? Json(program->counters->time.count()) : Json{}}};
  });
}

Json wait_data(const LongestWaits::Wait& wait) {
  const auto span = wait.labels.find(std::string{key::kSpanId});
  return {{"length", format_time(wait.length)},
          {"began", format_time_of_day(wait.start)},
          {"thread", printable(wait.thread)},
          {"functions", printable(format_functions(wait.functions, /*full_names=*/false))},
          {"labels", printable(format_labels(wait.labels))},
          {"span", span != wait.labels.end() ? printable(span->second) : ""}};
}

Json kind_data(const MergedProfile& merged) {
  return {{"type", merged.kind.name}, {"title", merged.kind.title}};
}

/// Adds what the page of a profile and the page of a comparison share.
void describe_sides(std::span<const MergedProfile* const> sides, Json& data) {
  const ProfileKind& kind = sides.back()->kind;
  data.update({{"measure", kind.title},
               {"unit", kind.weight().unit},
               {"noun", noun_of(kind.weight())},
               {"isCpu", is_cpu(kind.id)},
               {"selfIsUser", is_off_cpu(kind.id)},
               {"source", nullptr}});
  for (const char* const list : {"about", "seconds", "programs", "waits", "health"})
    data[list] = Json::array();
  for (const MergedProfile* merged : sides) {
    data["seconds"].push_back(std::chrono::duration<double>{merged->profile.duration}.count());
    const std::string_view side = merged == sides.front() ? "Before: " : "After: ";
    data["about"].push_back(printable(
        concat(sides.size() == 2 ? side : "", describe_recording(*merged),
               merged->selection ? concat(", selected by ", merged->selection->flags) : "")));
  }
}

void write_kind(const PageContent::Kind& content, Scope scope, const SourceOptions* source,
                const Write& write) {
  const MergedProfile& merged = content.merged;
  const Summary summary = summarize(merged, scope);
  std::vector<std::string> heading{describe_recording(merged), describe_total(merged, summary)};
  if (merged.selection) heading.push_back(describe_selection(merged, summary));
  if (merged.memory.resident_bytes != 0) heading.push_back(describe_memory(merged, summary));

  const std::array sides{&merged};
  StackData stacks{sides};
  Json& data = stacks.json();
  describe_sides(sides, data);
  data["heading"] = text_lines(heading);
  data["programs"] = programs_data(merged, summary);
  data["health"] = text_lines(describe_health(merged, summary));
  data["warnings"] = text_lines(health_warnings(merged));
  for (const LongestWaits::Wait& wait : content.longest_waits) {
    data["waits"].push_back(wait_data(wait));
    data["waits"].back()["path"] = stacks.path_of(wait.stack);
  }
  if (source != nullptr) data["source"] = source_data(merged, stacks, *source);
  write_json(concat("data-", merged.kind.name), data, write);
}

}  // namespace

void write_profile_page(const PageContent& content, Scope scope, const SourceOptions* source,
                        const Write& write) {
  const MergedProfile& first = content.kinds.front().merged;
  write_start(write);
  write_json(
      "page",
      {{"title", printable(service_names(first))},
       {"kinds", rows_json(content.kinds, std::nullopt,
                           [](const PageContent::Kind& at) { return kind_data(at.merged); })},
       {"isPart", first.selection.has_value()},
       {"isOfHost", scope == Scope::host},
       {"normalize", nullptr},
       {"requests", rows_json(content.slowest_requests, std::nullopt, wait_data)}},
      write);
  for (const PageContent::Kind& kind : content.kinds) write_kind(kind, scope, source, write);
  write_end(write);
}

void write_diff_page(const Comparison& comparison, const Write& write) {
  const MergedProfile& after = *comparison.sides.back();
  write_start(write);
  write_json("page",
             {{"title", printable(service_names(after))},
              {"kinds", Json::array({kind_data(after)})},
              {"isPart", after.selection.has_value()},
              {"isOfHost", comparison.scope == Scope::host},
              {"normalize", normalize_name(comparison.normalize)},
              {"requests", Json::array()}},
             write);
  StackData stacks{comparison.sides};
  Json& data = stacks.json();
  describe_sides(comparison.sides, data);
  data["heading"] = text_lines(diff_heading(comparison));
  data["warnings"] = text_lines(diff_warnings(comparison));
  write_json(concat("data-", after.kind.name), data, write);
  write_end(write);
}

}  // namespace sideband::tool
