#include "views/annotation/annotation.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "sideband/detail/format/decode.hpp"
#include "views/annotation/source_files.hpp"

namespace sideband::tool {
namespace {

class Annotator {
 public:
  Annotator(const MergedProfile& merged, const MergedProgram& known,
            const std::vector<std::string>& source_dirs)
      : merged_{merged}, known_{known}, sources_{source_dirs} {
    program_.info = known.info;
    annotation_.program = &known;
    annotation_.name = known.info.name;
    annotation_.total = known.total;
  }

  Annotation run(const std::vector<RecordingPath>& files, CodeListing code) && {
    read_parts(files);
    count_samples();
    annotation_.code = code;
    if (code != CodeListing::none &&
        (code == CodeListing::machine ? program_.machine_code : program_.instructions).empty()) {
      annotation_.warnings.emplace_back(
          "the recording does not have this program's code, so only lines are shown");
      annotation_.code = CodeListing::none;
    }
    for (const BpfFunction& function : program_.info.functions)
      annotation_.functions.push_back(annotate_function(function));
    std::stable_sort(
        annotation_.functions.begin(), annotation_.functions.end(),
        [](const auto& left, const auto& right) { return left.cost.cpu() > right.cost.cpu(); });
    if (lacks_text_)
      annotation_.warnings.emplace_back(
          "some lines have no source text; --source-dir can supply it");
    return std::move(annotation_);
  }

 private:
  /// The start of a run of instructions that come from one source line.
  struct Start {
    std::uint32_t offset = 0;
    std::uint32_t instruction = 0;
    SourceLine source = {};
  };

  void read_parts(const std::vector<RecordingPath>& files) {
    const PartKeys& keys = known_.parts;
    auto parts = find_parts(files, {keys.machine_code.bytes, keys.instructions.bytes,
                                    keys.lines.bytes, keys.btf.bytes, keys.call_targets.bytes});
    program_.machine_code = parts[keys.machine_code.bytes];
    program_.instructions = parts[keys.instructions.bytes];
    program_.btf = parts[keys.btf.bytes];
    const auto lines = decode<LineTable>(parts[keys.lines.bytes]);
    if (lines && !program_.btf.empty()) program_.lines = lines->lines;
    if (const auto table = decode<CallTargetTable>(parts[keys.call_targets.bytes]))
      targets_ = table->targets;
  }

  /// A caller's frame points into its call instruction, so a helper's time is charged to the call.
  void count_samples() {
    const Profile& profile = merged_.profile;
    std::map<LocationId, StringId> texts;
    for (const SourceText& source : profile.extension->source_texts)
      texts[source.location] = source.text;
    for (std::size_t index = 0; index < profile.samples.size(); ++index) {
      const Sample& sample = profile.samples[index];
      const BpfFrame frame = innermost_bpf_frame(merged_, sample);
      if (frame.program != &known_) continue;
      const Location& location = profile.at(frame.location);
      const auto offset = static_cast<std::uint32_t>(location.address);
      Cost& cost = costs_[offset];
      (frame.location == sample.locations.front() ? cost.self : cost.helpers) +=
          merged_.for_programs[index];
      const Line& line = location.lines.front();
      sampled_lines_[offset] = {profile.at(profile.at(line.function).file),
                                static_cast<std::uint32_t>(line.line), 0,
                                profile.at(texts[frame.location])};
    }
  }

  [[nodiscard]] Cost cost_between(std::uint64_t start, std::uint64_t end) const {
    Cost sum;
    for (auto at = costs_.lower_bound(start); at != costs_.end() && at->first < end; ++at)
      sum += at->second;
    return sum;
  }

  /// Without the program's line table, this falls back on the lines that the batches name for their
  /// samples.
  [[nodiscard]] std::vector<Start> starts_in(const BpfFunction& function) const {
    const std::uint32_t first = raw(function.code_offset);
    std::vector<Start> starts{{first, function.first_instruction}};
    const auto add = [&](const Start& start) {
      if (start.offset - first >= function.size) return;
      const Start& last = starts.back();
      if (starts.size() == 1 && start.offset == first && last.source.file.empty()) {
        starts.back().source = start.source;
      } else if (start.source.file != last.source.file || start.source.line != last.source.line) {
        starts.push_back(start);
      }
    };
    for (const BpfLine& line : program_.lines) {
      add({raw(line.code_offset),
           line.instruction,
           {btf_string(program_.btf, line.file), line.line, 0,
            btf_string(program_.btf, line.text)}});
    }
    if (program_.lines.empty() && annotation_.code == CodeListing::none) {
      for (const auto& [offset, source] : sampled_lines_) add({offset, 0, source});
    }
    return starts;
  }

  std::vector<ListedInstruction> listing_of(const BpfFunction& function) {
    if (annotation_.code == CodeListing::xlated)
      return list_instructions(program_, function, targets_);
    if (annotation_.code == CodeListing::none) return {};
    auto listing = list_machine_code(program_, function, targets_, known_.host.machine);
    if (listing) return std::move(*listing);
    annotation_.warnings.push_back(listing.error().message);
    annotation_.code = CodeListing::none;
    return {};
  }

  AnnotatedLine line_at(const Start& start, std::uint32_t end) {
    AnnotatedLine line{std::string{start.source.file},
                       start.source.line,
                       std::string{start.source.text},
                       cost_between(start.offset, end),
                       {}};
    if (trim(line.text).empty() && line.line != 0) line.text = sources_.line(line.file, line.line);
    line.text = std::string{trim(line.text)};
    std::replace(line.text.begin(), line.text.end(), '\t', ' ');
    lacks_text_ = lacks_text_ || (line.text.empty() && line.line != 0);
    return line;
  }

  AnnotatedFunction annotate_function(const BpfFunction& function) {
    const std::vector<ListedInstruction> listing = listing_of(function);
    const std::vector<Start> starts = starts_in(function);
    const bool xlated = annotation_.code == CodeListing::xlated;
    const Start past{raw(function.code_offset) + function.size, UINT32_MAX};
    AnnotatedFunction result{function_label(program_.info, function),
                             cost_between(starts.front().offset, past.offset),
                             {},
                             {}};
    std::map<std::pair<std::string, std::uint32_t>, AnnotatedLine> lines;
    auto next = listing.begin();
    for (std::size_t index = 0; index < starts.size(); ++index) {
      const Start& end = index + 1 < starts.size() ? starts[index + 1] : past;
      AnnotatedLine run = line_at(starts[index], end.offset);
      const auto [whole, is_new] = lines.try_emplace({run.file, run.line}, run);
      if (!is_new) whole->second.cost += run.cost;
      for (; next != listing.end() && next->position < (xlated ? end.instruction : end.offset);
           ++next) {
        run.instructions.push_back(
            {*next, xlated ? Cost{} : cost_between(next->position, next->position + next->size)});
      }
      result.runs.push_back(std::move(run));
    }
    for (auto& [place, line] : lines) {
      if (!line.file.empty() || line.cost.cpu() != Nanos{}) result.lines.push_back(std::move(line));
    }
    return result;
  }

  const MergedProfile& merged_;
  const MergedProgram& known_;
  SourceFiles sources_;
  Program program_;
  std::vector<CallTarget> targets_;
  std::map<std::uint64_t, Cost> costs_;  ///< By code offset.
  std::map<std::uint32_t, SourceLine> sampled_lines_;
  bool lacks_text_ = false;
  Annotation annotation_;
};

}  // namespace

Annotation annotate(const MergedProfile& merged, const MergedProgram& program,
                    const std::vector<RecordingPath>& files, CodeListing code,
                    const std::vector<std::string>& source_dirs) {
  return Annotator{merged, program, source_dirs}.run(files, code);
}

}  // namespace sideband::tool
