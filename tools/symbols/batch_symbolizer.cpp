#include "symbols/batch_symbolizer.hpp"

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/compact.hpp"
#include "sideband/detail/symbols/kernel_file.hpp"
#include "symbols/debug_files.hpp"

namespace sideband::tool {

/// The debug info of each build, read when it is first needed.
class BatchSymbolizer::Builds {
 public:
  struct Build {
    bool named = false;  ///< Found through --debug-dir or --vmlinux.
    bool searched = false;
    std::string path = {};
    std::shared_ptr<Module> module = std::make_shared<Module>();
    std::unique_ptr<ModuleSymbols> symbols = {};
    std::unique_ptr<KernelFile> kernel = {};
  };

  explicit Builds(const SymbolOptions& options) : options_{options}, files_{options.debug_dirs} {
    if (options.vmlinux.empty()) return;
    const auto file = KernelFile::open(options.vmlinux);
    if (!file) print_message(concat("warning: --vmlinux is not used: ", file.error().message));
    if (file) vmlinux_build_ = (*file)->module().image->build_id();
  }

  Build& of(const std::string& build_id) {
    const auto [entry, is_new] = builds_.try_emplace(build_id);
    Build& build = entry->second;
    if (is_new) {
      build.path =
          build_id == vmlinux_build_ ? options_.vmlinux : files_.in_named_folders(build_id);
      build.named = !build.path.empty();
      (build_id == vmlinux_build_ ? vmlinux_used_ : folders_used_) |= build.named;
    }
    return build;
  }

  /// Null if there is no debug file.
  static ModuleSymbols* read(Build& build, const std::string& build_id,
                             const std::string& recorded_path, bool kernel) {
    if (!std::exchange(build.searched, true)) {
      build.path = DebugFiles::best_file(build.path, build_id, recorded_path);
      if (auto file = kernel ? KernelFile::open(build.path) : Error{})
        build.kernel = std::move(*file);
      build.module->path = build.path;
      if (!kernel) build.module->image = ElfImage::from_path(build.path);
      if (build.module->image) {
        build.symbols = std::make_unique<ModuleSymbols>(*build.module, std::vector<std::string>{});
        const auto lines = build.symbols->read_lines(kMaxDebugInfoSize, &DebugFiles::download);
        if (!lines)
          print_message(concat("warning: no lines from ", build.path, ": ", lines.error().message));
      }
    }
    return build.kernel ? &build.kernel->symbols(kMaxDebugInfoSize) : build.symbols.get();
  }

  void warn_of_unused() const {
    if (builds_.empty()) return;
    if (!options_.debug_dirs.empty() && !folders_used_)
      print_message(
          "warning: no file under --debug-dir has the build id of a recorded module that lacks "
          "lines");
    if (vmlinux_build_ && !vmlinux_used_)
      print_message(concat(
          "warning: --vmlinux is not used: no recorded kernel without lines has its build id, ",
          *vmlinux_build_));
  }

 private:
  const SymbolOptions& options_;
  DebugFiles files_;
  std::optional<std::string> vmlinux_build_;
  std::map<std::string, Build> builds_;
  bool folders_used_ = false;
  bool vmlinux_used_ = false;
};

namespace {

/// This adds duplicates to the tables. `without_unused` removes them afterwards.
Line append_line(Profile& batch, std::string_view name, std::string_view system_name,
                 const SourceLine& source) {
  const auto string = [&](std::string_view text) {
    batch.strings.emplace_back(text);
    return static_cast<StringId>(batch.strings.size() - 1);
  };
  const auto id = static_cast<FunctionId>(batch.functions.size() + 1);
  batch.functions.push_back(
      {id, string(name), string(system_name), string(source.file), source.start_line});
  return {id, source.line, source.column};
}

/// Returns whether anything is known of `address`.
bool rename_location(Profile& batch, Location& location, ModuleSymbols& symbols,
                     std::uint64_t address) {
  FunctionName function = symbols.name_at(address);
  const SourcePlace* const place = function.is_one_of_several ? nullptr : symbols.place_at(address);
  const bool has_line = place != nullptr && !place->source.file.empty();
  if (function.system_name.empty() && !has_line) return false;
  const Function& recorded = batch.at(location.lines.back().function);
  if (function.system_name.empty())
    function = {batch.at(recorded.name), batch.at(recorded.system_name)};
  location.lines.clear();
  if (has_line) {
    for (const InlinedCall& call : place->inlined)
      location.lines.push_back(append_line(batch, call.name, call.system_name, call.source));
  }
  location.lines.push_back(append_line(batch, function.name, function.system_name,
                                       has_line ? place->source : SourceLine{}));
  return true;
}

/// Whether each location occurs as a caller. The kernel records callers by their return addresses,
/// which point after the call.
std::vector<bool> find_callers(const Profile& batch) {
  std::vector<bool> calls(batch.locations.size() + 1);
  for (const Sample& sample : batch.samples) {
    for (std::size_t depth = 1; depth < sample.locations.size(); ++depth)
      calls[raw(sample.locations[depth])] = true;
  }
  return calls;
}

/// By mapping, whether it should have all lines. An agent that was asked for them leaves split
/// DWARF to us.
std::vector<bool> mappings_for_lines(const Profile& batch, bool of_go) {
  std::vector<bool> marks{false};
  for (const Mapping& mapping : batch.mappings) marks.push_back(mapping.has_line_numbers);
  for (const Location& location : batch.locations) {
    if (of_go && batch.name(location.id).starts_with("runtime."))
      marks[raw(location.mapping)] = true;
  }
  return marks;
}

}  // namespace

BatchSymbolizer::BatchSymbolizer(SymbolOptions options, const std::vector<RecordingPath>& files)
    : options_{std::move(options)},
      late_names_{files},
      builds_{std::make_unique<Builds>(options_)} {}
BatchSymbolizer::~BatchSymbolizer() = default;

void BatchSymbolizer::warn_of_unused() const { builds_->warn_of_unused(); }

bool BatchSymbolizer::name_generated_code(Profile& batch) {
  const auto is_generated = [&](const Mapping& mapping) {
    return batch.at(mapping.file) == kGeneratedCode;
  };
  if (std::none_of(batch.mappings.begin(), batch.mappings.end(), is_generated)) return false;
  bool changed = false;
  for (Location& location : batch.locations) {
    if (location.mapping == MappingId{} || !is_generated(batch.at(location.mapping))) continue;
    if (const std::string* const name = late_names_.find(batch, location)) {
      location.lines = {append_line(batch, *name, *name, {})};
      changed = true;
    }
  }
  return changed;
}

bool BatchSymbolizer::complete(Profile& batch) {
  std::vector<Builds::Build*> builds{nullptr};
  for (const Mapping& mapping : batch.mappings) {
    const bool lacking = mapping.build_id != StringId{} && !mapping.has_inline_frames;
    builds.push_back(lacking ? &builds_->of(batch.at(mapping.build_id)) : nullptr);
  }
  const std::vector<bool> has_lines = mappings_for_lines(batch, options_.go_lines);
  bool changed = name_generated_code(batch);
  std::vector<bool> calls;
  for (Location& location : batch.locations) {
    Builds::Build* const build = builds[raw(location.mapping)];
    if (build == nullptr) continue;
    const bool nameless = batch.at(location.lines.back().function).system_name == StringId{};
    if (!nameless && !build->named && !options_.lines && !has_lines[raw(location.mapping)])
      continue;
    Mapping& mapping = batch.mappings[raw(location.mapping) - 1];
    const bool kernel = batch.extension->mapping_kinds[raw(mapping.id) - 1] == CodeKind::kernel;
    ModuleSymbols* const symbols =
        Builds::read(*build, batch.at(mapping.build_id), batch.at(mapping.file), kernel);
    if (symbols == nullptr) continue;
    std::uint64_t address = location.address;
    if (calls.empty()) calls = find_callers(batch);
    if (build->kernel) {
      address = build->kernel->link_address(address, mapping.start);
      if (calls[raw(location.id)] && !symbols->starts_function(address)) --address;
    }
    if (!rename_location(batch, location, *symbols, address)) continue;
    changed = true;
    if (location.lines.back().line != 0)
      mapping.has_filenames = mapping.has_line_numbers = mapping.has_inline_frames = true;
  }
  if (changed) batch = without_unused(std::move(batch));
  return changed;
}

}  // namespace sideband::tool
