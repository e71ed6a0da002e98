#include "model/kinds.hpp"
#include "views/diff/diff_views.hpp"
#include "views/json.hpp"

namespace sideband::tool {

std::string diff_json(const Comparison& comparison, std::optional<std::size_t> rows) {
  const ProfileKind& kind = comparison.sides[0]->kind;
  const auto side = [&](std::size_t index) -> Json {
    const MergedProfile& merged = *comparison.sides[index];
    return {{"start_unix_ns", merged.profile.time.count()},
            {"duration_ns", merged.profile.duration.count()},
            {"selection", merged.selection ? Json(merged.selection->flags) : Json{}},
            {"total", amount_json(comparison.totals[index], kind)}};
  };
  const auto change = [&](const Change& at) -> Json {
    return {{"before", at.before},
            {"after", at.after},
            {"change", at.difference()},
            {"standard_error", at.error},
            {"within_noise", at.within_noise()},
            {"amount_before", amount_json(at.amounts[0], kind)},
            {"amount_after", amount_json(at.amounts[1], kind)}};
  };
  const auto function = [&](const FunctionChange& row) -> Json {
    return {{"name", row.function.name},
            {"module", row.function.module},
            {"kind", code_kind_name(row.function.kind)},
            {"inlined", row.function.inlined},
            {"self", change(row.self)},
            {"total", change(row.total)}};
  };
  const auto program = [&](const ProgramChange& row) -> Json {
    return {{"name", row.name}, {"total", change(row.total)}};
  };
  const auto line = [&](const LineChange& row) -> Json {
    return {{"function", row.function},
            {"file", row.file},
            {"line", row.line},
            {"source", row.text},
            {"total", change(row.total)}};
  };
  return dump({{"type", kind.name},
               {"normalize", normalize_name(comparison.normalize)},
               {"before", side(0)},
               {"after", side(1)},
               {"functions", rows_json(comparison.functions, rows, function)},
               {"bpf_programs", rows_json(comparison.programs, rows, program)},
               {"bpf_lines", rows_json(comparison.lines, rows, line)},
               {"warnings", diff_warnings(comparison)}});
}

}  // namespace sideband::tool
