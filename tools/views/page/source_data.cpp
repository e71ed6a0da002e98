#include "views/page/source_data.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "views/annotation/native_annotation.hpp"
#include "views/page/column.hpp"

namespace sideband::tool {

namespace {

class SourceData {
 public:
  SourceData(const MergedProfile& merged, StackData& stacks, const SourceOptions& options)
      : merged_{merged},
        stacks_{stacks},
        options_{options},
        native_{merged, options.debug_dirs, options.source_dirs},
        functions_(stacks.frames().all().size()) {}

  Json run() && {
    for (const StackData::Row& row : stacks_.rows()) {
      visit_sites(row, [&](Function& function, const FunctionSite& site, bool is_self) {
        const Amount amount = amount_of(merged_.profile.samples[row.sample]);
        (is_self ? function.sites[site].self : function.sites[site].helpers) += amount;
        (is_self ? function.cost.self : function.cost.helpers) += amount;
      });
    }
    for (const std::size_t frame : heaviest()) add_listing(frame);
    Column entries;
    for (const StackData::Row& row : stacks_.rows()) {
      visit_sites(row, [&](const Function& function, const FunctionSite& site, bool is_self) {
        if (const auto found = function.numbers.find(site); found != function.numbers.end())
          entries.add(2 * found->second + (is_self ? 1 : 2));
      });
      entries.add(0);
    }
    return {{"listings", std::move(listings_)},
            {"sites", std::move(sites_)},
            {"entries", entries.text()}};
  }

 private:
  static constexpr std::size_t kMaxByEachMeasure = 100;
  static constexpr std::size_t kMaxParts = 10;
  static constexpr std::size_t kMaxPrograms = 20;  ///< Each may take a pass over all files.

  struct Function {
    Cost cost;
    std::map<FunctionSite, Cost> sites;
    std::map<FunctionSite, std::size_t> numbers;  ///< In `sites_`.
    std::size_t last_visit = 0;
  };

  /// As `sideband annotate` counts: a function's innermost frame, and only the innermost of BPF.
  template <class Visit>
  void visit_sites(const StackData::Row& row, Visit visit) {
    const Sample& sample = merged_.profile.samples[row.sample];
    ++visits_;
    bool has_seen_bpf = false;
    for_each_site(merged_, stacks_.frames(), sample, stacks_.stacks(0).of(sample),
                  [&](std::uint32_t frame, const FunctionSite& site, bool is_self) {
                    if (stacks_.frames().all()[frame].kind == CodeKind::bpf &&
                        std::exchange(has_seen_bpf, true))
                      return;
                    if (std::exchange(functions_[frame].last_visit, visits_) != visits_)
                      visit(functions_[frame], site, is_self);
                  });
  }

  /// By their own weight, and by that with their callees.
  [[nodiscard]] std::set<std::size_t> heaviest() const {
    std::vector<std::size_t> frames;
    for (std::size_t frame = 0; frame < functions_.size(); ++frame) {
      const NamedFrame& named = stacks_.frames().all()[frame];
      const auto& sites = functions_[frame].sites;
      if (sites.empty() || merged_.profile.at(sites.begin()->first.first).mapping == MappingId{})
        continue;
      if (named.kind != CodeKind::kernel ||
          merged_.profile.at(sites.begin()->first.first).lines.front().line != 0)
        frames.push_back(frame);
    }
    std::set<std::size_t> chosen;
    for (const bool by_self : {true, false}) {
      sort_rows(frames, [&](std::size_t at) {
        return by_self ? functions_[at].cost.self.time() : functions_[at].cost.cpu();
      });
      for (const std::size_t frame :
           std::span{frames}.first(std::min(frames.size(), kMaxByEachMeasure)))
        chosen.insert(frame);
    }
    return chosen;
  }

  /// The one function of the program that the frame is.
  Annotation annotate_bpf(const Function& function) {
    const Location& location = merged_.profile.at(function.sites.begin()->first.first);
    const auto index = merged_.program_of_mapping.find(location.mapping);
    if (index == merged_.program_of_mapping.end() ||
        (programs_.size() >= kMaxPrograms && !programs_.contains(index->second)))
      return {};
    const MergedProgram& program = merged_.programs.all()[index->second];
    const auto [entry, is_new] = programs_.try_emplace(index->second);
    if (is_new)
      entry->second =
          annotate(merged_, program, *options_.files, CodeListing::machine, options_.source_dirs);
    Annotation annotation = entry->second;
    std::erase_if(annotation.functions, [&](const AnnotatedFunction& part) {
      return std::ranges::none_of(program.info.functions, [&](const BpfFunction& at) {
        return location.address - raw(at.code_offset) < at.size &&
               function_label(program.info, at) == part.name;
      });
    });
    for (AnnotatedFunction& part : annotation.functions) part.mapping = location.mapping;
    return annotation;
  }

  void add_listing(std::size_t frame) {
    Function& function = functions_[frame];
    const NamedFrame& named = stacks_.frames().all()[frame];
    Annotation annotation = named.kind == CodeKind::bpf
                                ? annotate_bpf(function)
                                : native_.annotate(named, function.sites, CodeListing::machine);
    if (annotation.functions.empty()) return;
    std::map<std::pair<std::string, std::int64_t>, const AnnotatedLine*> lines;
    for (const AnnotatedFunction& part : annotation.functions) {
      for (const AnnotatedLine& line : part.lines) lines.try_emplace({line.file, line.line}, &line);
    }
    std::map<std::pair<std::string, std::int64_t>, std::int64_t> line_numbers;
    Json listing{{"lines", Json::array()},
                 {"code", Json::array()},
                 {"warnings", rows_json(annotation.warnings, std::nullopt, printable)}};
    for (const auto& [place, line] : lines) {
      line_numbers[place] = std::ssize(listing["lines"]);
      listing["lines"].push_back(
          Json::array({printable(line_label(line->file, line->line)), printable(line->text)}));
    }
    const auto number_of_line = [&](const std::string& file, std::int64_t line) {
      const auto found = line_numbers.find({file, line});
      return found != line_numbers.end() ? found->second : -1;
    };

    std::map<std::pair<MappingId, std::uint64_t>, std::pair<std::int64_t, std::uint64_t>> by_end;
    for (const AnnotatedFunction& part :
         std::span{annotation.functions}.first(std::min(annotation.functions.size(), kMaxParts))) {
      if (!part.runs.empty() && named.inlined)
        listing["code"].push_back({"", printable(concat("in ", brief_name(part.name))), -1});
      for (const AnnotatedLine& run : part.runs) {
        for (const auto& [listed, cost] : run.instructions) {
          by_end[{part.mapping, listed.position + listed.size}] = {std::ssize(listing["code"]),
                                                                   listed.position};
          listing["code"].push_back(
              {hex(listed.position), printable(listed.text), number_of_line(run.file, run.line)});
        }
      }
    }
    for (const auto& [site, cost] : function.sites) {
      const Location& location = merged_.profile.at(site.first);
      const Line& line = location.lines[site.second];
      const auto code = by_end.upper_bound({location.mapping, location.address});
      const bool is_listed = code != by_end.end() && code->first.first == location.mapping &&
                             code->second.second <= location.address;
      function.numbers[site] = sites_.size();
      sites_.push_back(
          {frame,
           number_of_line(merged_.profile.at(merged_.profile.at(line.function).file), line.line),
           is_listed ? code->second.first : -1});
    }
    listings_[std::to_string(frame)] = std::move(listing);
  }

  const MergedProfile& merged_;
  StackData& stacks_;
  const SourceOptions& options_;
  NativeAnnotator native_;
  std::vector<Function> functions_;  ///< By frame.
  std::map<std::size_t, Annotation> programs_;
  std::size_t visits_ = 0;
  Json listings_ = Json::object();
  Json sites_ = Json::array();
};

}  // namespace

Json source_data(const MergedProfile& merged, StackData& stacks, const SourceOptions& options) {
  return SourceData{merged, stacks, options}.run();
}

}  // namespace sideband::tool
