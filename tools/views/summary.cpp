#include "views/summary.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "sideband/detail/symbols/frame.hpp"
#include "views/program_views.hpp"

namespace sideband::tool {
namespace {

class Summarizer {
 public:
  Summarizer(const MergedProfile& merged, Scope scope)
      : merged_{merged},
        profile_{merged.profile},
        stacks_{frames_.add(merged)},
        functions_(frames_.all().size()) {
    summary_.scope = scope;
    for (const SourceText& source : profile_.extension->source_texts) {
      texts_[source.location] = source.text;
    }
  }

  Summary run() && {
    for (std::size_t index = 0; index < profile_.samples.size(); ++index) {
      const Sample& sample = profile_.samples[index];
      const Scope scope = scope_of(profile_, sample);
      (scope == Scope::host ? summary_.host : summary_.service) += amount_of(sample);
      if (scope == summary_.scope) add_sample_in_scope(sample, index);
      const BpfFrame bpf = innermost_bpf_frame(merged_, sample);
      if (bpf.program != nullptr) add_bpf_sample(bpf, merged_.for_programs[index]);
    }
    collect_rows();
    return std::move(summary_);
  }

 private:
  struct FunctionTotals {
    Amount self;
    OncePerSample total;
    Amount charged;
  };

  void add_sample_in_scope(const Sample& sample, std::size_t index) {
    const Amount amount = amount_of(sample);
    summary_.breakdown.add(merged_, sample);
    if (sample.locations.empty()) return;
    const std::string& root = profile_.name(sample.locations.back());
    if (root == kTruncatedName || root == kNoStackName || root == kUnsampledName)
      summary_.truncated += amount;

    const std::vector<std::uint32_t>& stack = stacks_.of(sample);
    functions_[frames_.self_of(stack, merged_.kind)].self += amount;
    bool charged = false;
    for (const std::uint32_t frame : stack) {
      FunctionTotals& totals = functions_[frame];
      totals.total.add(index, amount);
      if (frames_.all()[frame].own_code && !std::exchange(charged, true)) totals.charged += amount;
    }
    add_source_line(sample, amount);
  }

  void add_source_line(const Sample& sample, const Amount& amount) {
    for (const LocationId& id : sample.locations) {
      const Line& line = profile_.at(id).lines.front();
      if (line.line == 0 || code_kind(profile_, id) == CodeKind::bpf) continue;
      const Function& function = profile_.at(line.function);
      SourceRow& row = source_lines_[{function.name, function.file, line.line}];
      if (row.line == 0)
        row = {profile_.at(function.name), profile_.at(function.file), line.line, {}, {}};
      row.charged += amount;
      if (&id == &sample.locations.front()) row.self += amount;
      return;
    }
  }

  void add_bpf_sample(const BpfFrame& frame, const Amount& amount) {
    const Location& location = profile_.at(frame.location);
    const Line& line = location.lines.front();
    const Function& function = profile_.at(line.function);
    LineRow& source = lines_[{location.mapping, line.function, line.line}];
    if (source.program == nullptr) {
      source = {frame.program,
                profile_.at(function.name),
                profile_.at(function.file),
                line.line,
                std::string{trim(profile_.at(texts_[frame.location]))},
                {}};
    }
    source.total += amount;
  }

  void collect_rows() {
    for (std::size_t frame = 0; frame < functions_.size(); ++frame) {
      const FunctionTotals& totals = functions_[frame];
      const FunctionRow row{frames_.all()[frame], totals.self, totals.total.sum, totals.charged};
      if (!row.total.empty() && row.name != kTruncatedName) summary_.functions.push_back(row);
      if (!row.charged.empty()) summary_.own_code.push_back(row);
    }
    for (const auto& [place, row] : source_lines_) summary_.source_lines.push_back(row);
    summary_.programs = by_cost(merged_.programs);
    std::erase_if(summary_.programs, [](const MergedProgram* at) { return at->cost() == Nanos{}; });
    for (const auto& [place, row] : lines_) {
      if (row.total.samples != 0) summary_.lines.push_back(row);
    }
    sort_rows(summary_.functions, [](const auto& row) {
      return std::tuple{row.self.weight, row.total.weight, row.own_code};
    });
    sort_rows(summary_.own_code, [](const auto& row) { return row.charged.weight; });
    sort_rows(summary_.source_lines, [](const auto& row) { return row.charged.weight; });
    sort_rows(summary_.lines, [](const auto& row) { return row.total.weight; });
  }

  const MergedProfile& merged_;
  const Profile& profile_;
  std::map<LocationId, StringId> texts_;
  FrameTable frames_{FrameTable::Match::same_module};
  FrameStacks stacks_;
  std::vector<FunctionTotals> functions_;  ///< By frame.
  std::map<std::tuple<StringId, StringId, std::int64_t>, SourceRow> source_lines_;
  std::map<std::tuple<MappingId, FunctionId, std::int64_t>, LineRow> lines_;
  Summary summary_;
};

}  // namespace

Summary summarize(const MergedProfile& merged, Scope scope) {
  return Summarizer{merged, scope}.run();
}

}  // namespace sideband::tool
