#include "views/annotation/native_annotation.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/elf/demangle.hpp"

namespace sideband::tool {

namespace {

/// Where an instruction is in the function `name`, which is inlined there if it is not empty.
std::optional<SourceLine> line_within(const SourcePlace* place, std::string_view name) {
  if (name.empty()) return place != nullptr ? place->source : SourceLine{};
  if (place == nullptr) return std::nullopt;
  for (const InlinedCall& call : place->inlined) {
    if (call.system_name == name) return call.source;
  }
  return std::nullopt;
}

std::string target_text(ModuleSymbols& symbols, std::uint64_t target, std::uint64_t own_start) {
  const auto start = symbols.start_at(target);
  if (!start || start == own_start) return concat("0x", hex(target));
  return concat(brief_name(symbols.name_at(target).name),
                target == start ? "" : concat("+0x", hex(target - *start)));
}

}  // namespace

Annotation NativeAnnotator::annotate(const NamedFrame& function,
                                     const std::map<FunctionSite, Cost>& sites, CodeListing code) {
  const Profile& profile = merged_->profile;
  std::map<std::tuple<MappingId, std::string, std::optional<std::uint64_t>>, Sites> by_holder;
  for (const auto& site : sites) {
    const Location& location = profile.at(site.first.first);
    ModuleCode* const module = codes_.find(profile, location.mapping);
    by_holder[{location.mapping, profile.at(profile.at(location.lines.back().function).name),
               module != nullptr ? module->symbols().start_at(location.address) : std::nullopt}]
        .emplace_back(site);
  }
  Annotation annotation{function.name, function.module, nullptr, merged_->kind, {}, code, {}, {}};
  std::set<std::string> warnings;
  for (const auto& [holder, its_sites] : by_holder) {
    const auto& [mapping, name, start] = holder;
    AnnotatedFunction& part =
        annotation.functions.emplace_back(AnnotatedFunction{name, {}, {}, {}, mapping});
    ModuleCode* const module = codes_.find(profile, mapping);
    if (start) add_code(part, its_sites, *module, *start);
    add_lines(part, its_sites);
    add_lines_between(part);
    add_warnings(part, module, warnings);
    annotation.total += part.cost.self;
    annotation.total += part.cost.helpers;
  }
  sort_rows(annotation.functions, [](const AnnotatedFunction& part) { return part.cost.cpu(); });
  annotation.warnings.assign(warnings.begin(), warnings.end());
  return annotation;
}

std::string NativeAnnotator::text_at(const std::string& file, std::uint32_t line) {
  std::string text = line != 0 ? sources_.line(file, line) : "";
  std::replace(text.begin(), text.end(), '\t', ' ');
  text.erase(text.find_last_not_of(" \r") + 1);
  return text;
}

/// A caller's address is inside its call instruction, so a callee's time is charged to the call.
void NativeAnnotator::add_code(AnnotatedFunction& part, const Sites& sites, ModuleCode& code,
                               std::uint64_t start) {
  const Profile& profile = merged_->profile;
  std::map<std::uint64_t, Cost> costs;
  std::string inlined;
  bool is_holder = false;
  for (const auto& [site, cost] : sites) {
    const Location& location = profile.at(site.first);
    costs[location.address] += cost;
    is_holder = is_holder || site.second + 1 == location.lines.size();
    inlined = profile.at(profile.at(location.lines[site.second].function).system_name);
  }
  for (Instruction& instruction : code.instructions(start)) {
    const auto source =
        line_within(code.symbols().place_at(instruction.address), is_holder ? "" : inlined);
    if (!source) continue;
    if (part.runs.empty() || part.runs.back().file != source->file ||
        part.runs.back().line != source->line) {
      const std::string file{source->file};
      part.runs.push_back(
          {file, source->line, std::string{trim(text_at(file, source->line))}, {}, {}});
    }
    Cost cost;
    for (auto at = costs.lower_bound(instruction.address);
         at != costs.end() && at->first - instruction.address < instruction.size; ++at)
      cost += at->second;
    if (instruction.target)
      instruction.text += target_text(code.symbols(), *instruction.target, start);
    part.runs.back().cost += cost;
    part.runs.back().instructions.push_back(
        {{instruction.address, instruction.size, std::move(instruction.text)}, cost});
  }
}

void NativeAnnotator::add_lines(AnnotatedFunction& part, const Sites& sites) {
  const Profile& profile = merged_->profile;
  std::map<std::pair<std::string, std::uint32_t>, Cost> costs;
  for (const AnnotatedLine& run : part.runs) {
    if (run.line != 0) costs[{run.file, run.line}];
  }
  for (const auto& [site, cost] : sites) {
    const Line& line = profile.at(site.first).lines[site.second];
    costs[{profile.at(profile.at(line.function).file), static_cast<std::uint32_t>(line.line)}] +=
        cost;
    part.cost += cost;
  }
  for (const auto& [place, cost] : costs)
    part.lines.push_back({place.first, place.second, text_at(place.first, place.second), cost, {}});
}

/// Lines without code, such as comments, make the rest readable.
void NativeAnnotator::add_lines_between(AnnotatedFunction& part) {
  constexpr std::uint32_t kMaxGap = 20;
  std::vector<AnnotatedLine> lines;
  for (AnnotatedLine& line : part.lines) {
    const bool is_near = !lines.empty() && !line.text.empty() && lines.back().file == line.file &&
                         lines.back().line != 0 && line.line - lines.back().line <= kMaxGap;
    for (std::uint32_t number = is_near ? lines.back().line + 1 : line.line; number < line.line;
         ++number)
      lines.push_back({line.file, number, text_at(line.file, number), {}, {}});
    lines.push_back(std::move(line));
  }
  part.lines = std::move(lines);
}

void NativeAnnotator::add_warnings(const AnnotatedFunction& part, const ModuleCode* code,
                                   std::set<std::string>& warnings) {
  const Profile& profile = merged_->profile;
  if (part.mapping == MappingId{}) return;
  const std::string& path = profile.at(profile.at(part.mapping).file);
  if (code == nullptr && path.starts_with('/'))
    warnings.insert(
        concat("no machine code is shown: ", ModuleCodes::why_missing(profile, part.mapping)));
  if (code == nullptr && !path.starts_with('/'))
    warnings.insert(concat("the recording does not have the machine code of ", path));
  if (code != nullptr && !code->has_lines())
    warnings.insert(concat(
        path, " has no source lines; build it with -g, or pass its debug file with --debug-dir"));
  for (const AnnotatedLine& line : part.lines) {
    if (line.line == 0 || line.cost.cpu() == Nanos{}) continue;
    if (line.text.empty()) {
      warnings.insert(concat(line.file, " is not here; --source-dir can supply it"));
    } else if (code != nullptr &&
               sources_.has_changed_since(line.file, code->binary().version().modified)) {
      warnings.insert(concat(line.file, " is newer than the program, so its lines may have moved"));
    }
  }
}

}  // namespace sideband::tool
