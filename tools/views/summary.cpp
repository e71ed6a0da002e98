#include "views/summary.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "sideband/symbols/frame.hpp"
#include "views/names.hpp"
#include "views/program_views.hpp"

namespace sideband::tool {
namespace {

template <class Row, class Weight>
void sort_rows(std::vector<Row>& rows, Weight weight) {
  std::stable_sort(rows.begin(), rows.end(),
                   [&](const Row& left, const Row& right) { return weight(left) > weight(right); });
}

class Summarizer {
 public:
  explicit Summarizer(const Merged& merged) : merged_{merged}, profile_{merged.profile} {
    for (const SourceText& source : profile_.extension->source_texts) {
      texts_[source.location] = source.text;
    }
    std::map<std::pair<std::string_view, std::string_view>, std::size_t> rows;
    for (const Location& location : profile_.locations) {
      const std::string_view path = location.mapping == MappingId{}
                                        ? std::string_view{}
                                        : profile_.at(profile_.at(location.mapping).file);
      const std::string& name = profile_.name(location.id);
      const auto [row, is_new] = rows.try_emplace({name, path}, functions_.size());
      row_of_location_.push_back(row->second);
      if (!is_new) continue;
      const CodeKind kind = kind_of(location.id);
      functions_.push_back({{name, module_label(path, kind), kind, {}, {}, {}},
                            kind == CodeKind::user && is_own_code(path, name)});
    }
  }

  Summary run() && {
    for (std::size_t index = 0; index < profile_.samples.size(); ++index) {
      const Sample& sample = profile_.samples[index];
      const bool own = profile_.label(sample, key::kScope) != key::kHost;
      const Amount amount{sample.values.front(), Nanos{sample.values.back()}};
      const BpfFrame bpf = innermost_bpf_frame(merged_, sample);
      if (own) add_service_sample(sample, index, amount, bpf.program != nullptr);
      if (bpf.program != nullptr) add_bpf_sample(bpf, merged_.for_programs[index]);
    }
    collect_rows();
    return std::move(summary_);
  }

 private:
  struct Tally {
    FunctionRow row;
    bool own_code = false;
    std::size_t last_sample = SIZE_MAX;  ///< So that recursion counts once.
  };

  [[nodiscard]] CodeKind kind_of(LocationId id) const {
    const MappingId mapping = profile_.at(id).mapping;
    return mapping == MappingId{} ? CodeKind::user
                                  : profile_.extension->mapping_kinds[raw(mapping) - 1];
  }

  static std::string module_label(std::string_view path, CodeKind kind) {
    if (kind == CodeKind::kernel && path.starts_with("[kernel")) return "kernel";
    if (kind == CodeKind::bpf && path.ends_with(']') &&
        path.rfind(" id ") != std::string_view::npos) {
      path.remove_suffix(1);
      return concat("BPF", path.substr(path.rfind(" id ")));
    }
    return std::string{base_name(path)};
  }

  /// Code from neither the system's libraries nor the C++ library's templates.
  [[nodiscard]] bool is_own_code(std::string_view path, const std::string& name) const {
    const bool system = !path.starts_with('/') || path.starts_with("/usr/lib") ||
                        path.starts_with("/lib/") || path.starts_with("/lib64/");
    if (system && (path.empty() || !merged_.executables.contains(std::string{path}))) return false;
    const std::string brief = brief_name(name);
    return !brief.starts_with("std::") && !brief.starts_with("__gnu_cxx::") && brief != "_start" &&
           !name.ends_with("@plt") && !base_name(path).starts_with("libsideband-preload") &&
           !brief.starts_with("sideband::");
  }

  void add_service_sample(const Sample& sample, std::size_t index, const Amount& amount,
                          bool in_bpf) {
    summary_.service += amount;
    if (sample.locations.empty()) return;
    const bool in_kernel = kind_of(sample.locations.front()) == CodeKind::kernel;
    if (in_bpf) {
      summary_.bpf += amount;
    } else {
      (in_kernel ? summary_.kernel : summary_.user) += amount;
    }
    if (profile_.name(sample.locations.back()) == kTruncatedName) summary_.truncated += amount;

    tally_of(sample.locations.front()).row.self += amount;
    bool charged = false;
    for (const LocationId id : sample.locations) {
      Tally& tally = tally_of(id);
      if (std::exchange(tally.last_sample, index) != index) tally.row.total += amount;
      if (tally.own_code && !std::exchange(charged, true)) tally.row.charged += amount;
    }
  }

  Tally& tally_of(LocationId id) { return functions_[row_of_location_[raw(id) - 1]]; }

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
    for (const Tally& tally : functions_) {
      const FunctionRow& row = tally.row;
      if (row.total.samples != 0 && row.name != kTruncatedName) summary_.functions.push_back(row);
      if (row.charged.samples != 0) summary_.own_code.push_back(row);
    }
    summary_.programs = by_cost(merged_.programs);
    std::erase_if(summary_.programs, [](const MergedProgram* at) { return at->cost() == Nanos{}; });
    for (const auto& [place, row] : lines_) {
      if (row.total.samples != 0) summary_.lines.push_back(row);
    }
    sort_rows(summary_.functions, [](const auto& row) {
      return std::pair{row.self.cpu, row.total.cpu};
    });
    sort_rows(summary_.own_code, [](const auto& row) { return row.charged.cpu; });
    sort_rows(summary_.lines, [](const auto& row) { return row.total.cpu; });
  }

  const Merged& merged_;
  const Profile& profile_;
  std::map<LocationId, StringId> texts_;
  std::vector<Tally> functions_;
  std::vector<std::size_t> row_of_location_;
  std::map<std::tuple<MappingId, FunctionId, std::int64_t>, LineRow> lines_;
  Summary summary_;
};

}  // namespace

Summary summarize(const Merged& merged) { return Summarizer{merged}.run(); }

}  // namespace sideband::tool
