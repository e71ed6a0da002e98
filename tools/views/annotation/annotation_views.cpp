#include <algorithm>
#include <utility>

#include "sideband/detail/elf/demangle.hpp"
#include "util/numbers.hpp"
#include "views/annotation/annotation.hpp"
#include "views/json.hpp"
#include "views/kind_words.hpp"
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

const char* callees_word(const Annotation& annotation) {
  return annotation.program != nullptr ? "helpers" : "callees";
}

Json cost_json(Json object, const Cost& cost, const Annotation& annotation) {
  object["self"] = amount_json(cost.self, annotation.kind);
  object[callees_word(annotation)] = amount_json(cost.helpers, annotation.kind);
  return object;
}

Json annotated_line_json(const AnnotatedLine& line, const Annotation& annotation) {
  return cost_json({{"file", line.file}, {"line", line.line}, {"source", line.text}}, line.cost,
                   annotation);
}

std::string annotation_heading(const Annotation& annotation) {
  const MergedProgram* const program = annotation.program;
  const std::string place =
      program != nullptr
          ? concat("id ", std::to_string(raw(program->info.id)), ", tag ", program->info.tag)
          : annotation.module;
  const auto samples = static_cast<std::uint64_t>(annotation.total.samples);
  const std::string total = is_cpu(annotation.kind.id)
                                ? concat(counted(samples, "sample", "samples"), ", ",
                                         format_time(annotation.total.time()))
                                : format_amount(annotation.kind, annotation.total);
  return concat(annotation.name, " (", place, "): ", total);
}

}  // namespace

std::string annotation_text(const Annotation& annotation) {
  constexpr std::size_t kHottest = 5;
  const std::string noun{noun_of(annotation.kind.count)};
  const std::string columns = concat(right_aligned(noun.size() <= 8 ? noun : "count", 8),
                                     "    self  ", callees_word(annotation), "\n");
  const Nanos whole = annotation.total.time();
  std::string text =
      concat(printable(annotation_heading(annotation)), "\n\nHottest lines\n", columns);
  std::vector<HotLine> hot = hottest_lines(annotation);
  hot.resize(std::min(hot.size(), kHottest));
  for (const auto& [function, line] : hot)
    text +=
        cost_row(line->cost, whole, concat(brief_name(function->name), "  ", source_label(*line)));

  for (const AnnotatedFunction& function : annotation.functions) {
    text += concat("\nFunction ", printable(function.name), ": ",
                   format_percent(percent(function.cost.cpu(), whole)), "\n", columns);
    for (const AnnotatedLine& line : function.runs.empty() || annotation.code == CodeListing::none
                                         ? function.lines
                                         : function.runs) {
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
  const MergedProgram* const program = annotation.program;
  Json result = program != nullptr ? Json{{"id", raw(program->info.id)},
                                          {"name", annotation.name},
                                          {"tag", program->info.tag}}
                                   : Json{{"name", annotation.name}, {"module", annotation.module}};
  result["total"] = amount_json(annotation.total, annotation.kind);
  result["hottest_lines"] = result["functions"] = Json::array();
  for (const auto& [function, line] : hottest_lines(annotation)) {
    result["hottest_lines"].push_back(annotated_line_json(*line, annotation));
    result["hottest_lines"].back()["function"] = function->name;
  }
  for (const AnnotatedFunction& function : annotation.functions) {
    Json entry = cost_json(
        {{"name", function.name}, {"lines", Json::array()}, {"instructions", Json::array()}},
        function.cost, annotation);
    for (const AnnotatedLine& line : function.lines)
      entry["lines"].push_back(annotated_line_json(line, annotation));
    for (const AnnotatedLine& run : function.runs) {
      for (const auto& [listed, cost] : run.instructions) {
        const Json instruction{{"position", listed.position},
                               {"text", listed.text},
                               {"file", run.file},
                               {"line", run.line}};
        entry["instructions"].push_back(annotation.code == CodeListing::xlated
                                            ? instruction
                                            : cost_json(instruction, cost, annotation));
      }
    }
    result["functions"].push_back(std::move(entry));
  }
  return dump(result);
}

}  // namespace sideband::tool
