#include <algorithm>
#include <utility>

#include "util/numbers.hpp"
#include "views/annotation/annotation.hpp"
#include "views/json.hpp"
#include "views/summary.hpp"

namespace sideband::tool {
namespace {

using HotLine = std::pair<const AnnotatedFunction*, const AnnotatedLine*>;

std::vector<HotLine> hottest_lines(const Annotation& annotation) {
  std::vector<HotLine> hot;
  for (const AnnotatedFunction& function : annotation.functions) {
    for (const AnnotatedLine& line : function.lines) {
      if (line.cost.cpu() != Nanos{}) hot.emplace_back(&function, &line);
    }
  }
  std::stable_sort(hot.begin(), hot.end(), [](const HotLine& left, const HotLine& right) {
    return left.second->cost.cpu() > right.second->cost.cpu();
  });
  return hot;
}

std::string right_aligned(const std::string& text, std::size_t width) {
  return std::string(width - std::min(width, text.size()), ' ') + text;
}

/// Zeros are left blank, so that the other rows stand out.
std::string cost_row(const Cost& cost, Nanos whole, const std::string& text) {
  const auto share = [&](const Amount& amount) {
    return amount.samples == 0 ? "" : format_percent(percent(amount.time(), whole));
  };
  const std::int64_t samples = saturating_sum(cost.self.samples, cost.helpers.samples);
  return concat(right_aligned(samples == 0 ? "" : std::to_string(samples), 8),
                right_aligned(share(cost.self), 8), right_aligned(share(cost.helpers), 9), "  ",
                printable(text), "\n");
}

std::string source_label(const AnnotatedLine& line) {
  return concat(line_label(line.file, line.line), line.text.empty() ? "" : "  ", line.text);
}

Json cost_json(Json object, const Cost& cost) {
  object["self"] = cpu_json(cost.self);
  object["helpers"] = cpu_json(cost.helpers);
  return object;
}

Json annotated_line_json(const AnnotatedLine& line) {
  return cost_json({{"file", line.file}, {"line", line.line}, {"source", line.text}}, line.cost);
}

}  // namespace

std::string annotation_text(const Annotation& annotation) {
  constexpr std::size_t kHottest = 5;
  constexpr std::string_view kColumns = " samples    self  helpers\n";
  const MergedProgram& program = *annotation.program;
  const Nanos whole = program.total.time();
  std::string text = printable(concat(
      program.info.name, " (id ", std::to_string(raw(program.info.id)), ", tag ", program.info.tag,
      "): ", counted(static_cast<std::uint64_t>(program.total.samples), "sample", "samples"), ", ",
      format_time(whole)));
  text += concat("\n\nHottest lines\n", kColumns);
  std::vector<HotLine> hot = hottest_lines(annotation);
  hot.resize(std::min(hot.size(), kHottest));
  for (const auto& [function, line] : hot)
    text += cost_row(line->cost, whole, concat(function->name, "  ", source_label(*line)));

  for (const AnnotatedFunction& function : annotation.functions) {
    text += concat("\nFunction ", printable(function.name), ": ",
                   format_percent(percent(function.cost.cpu(), whole)), "\n", kColumns);
    for (const AnnotatedLine& line :
         annotation.code == CodeListing::none ? function.lines : function.runs) {
      text += cost_row(line.cost, whole, source_label(line));
      for (const auto& [listed, cost] : line.instructions) {
        const std::string position = annotation.code == CodeListing::xlated
                                         ? std::to_string(listed.position)
                                         : hex(listed.position);
        text += cost_row(cost, whole, concat(right_aligned(position, 8), ":  ", listed.text));
      }
    }
  }
  return text;
}

std::string annotation_json(const Annotation& annotation) {
  const MergedProgram& program = *annotation.program;
  Json result{{"id", raw(program.info.id)},     {"name", program.info.name},
              {"tag", program.info.tag},        {"total", cpu_json(program.total)},
              {"hottest_lines", Json::array()}, {"functions", Json::array()}};
  for (const auto& [function, line] : hottest_lines(annotation)) {
    result["hottest_lines"].push_back(annotated_line_json(*line));
    result["hottest_lines"].back()["function"] = function->name;
  }
  for (const AnnotatedFunction& function : annotation.functions) {
    Json entry = cost_json(
        {{"name", function.name}, {"lines", Json::array()}, {"instructions", Json::array()}},
        function.cost);
    for (const AnnotatedLine& line : function.lines)
      entry["lines"].push_back(annotated_line_json(line));
    for (const AnnotatedLine& run : function.runs) {
      for (const auto& [listed, cost] : run.instructions) {
        const Json instruction{{"position", listed.position},
                               {"text", listed.text},
                               {"file", run.file},
                               {"line", run.line}};
        entry["instructions"].push_back(
            annotation.code == CodeListing::xlated ? instruction : cost_json(instruction, cost));
      }
    }
    result["functions"].push_back(std::move(entry));
  }
  return dump(result);
}

}  // namespace sideband::tool
