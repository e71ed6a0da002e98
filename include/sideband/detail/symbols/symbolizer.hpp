#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/symbols/frame.hpp"
#include "sideband/detail/symbols/kernel_file.hpp"
#include "sideband/detail/symbols/kernel_symbols.hpp"
#include "sideband/detail/symbols/module_symbols.hpp"

namespace sideband::detail {

/// The code around a frame, in the addresses that the frame uses.
struct CodeRange {
  std::string_view file;  ///< Empty where the frame is no code at all.
  std::string_view build_id;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t file_offset = 0;
};

/// All that is known of a frame. The views are valid until the symbolizer's next call.
struct Symbol {
  std::string_view name;
  std::string_view system_name;
  SourceLine source;
  CodeRange range;
  std::span<const InlinedCall> inlined = {};  ///< Innermost first.
  bool lacks_inlined = false;
};

/// `bpf:PROGRAM` for the main function, and `bpf:PROGRAM/FUNCTION` for the others.
inline std::string bpf_function_name(const ProgramInfo& program, const BpfFunction& function) {
  const bool is_main = &function == program.functions.data();
  return concat("bpf:", is_main ? "" : program.name + "/", function_label(program, function));
}

/// The range of a module's code that holds `address`.
inline CodeRange module_range(const Module& module, std::uint64_t address) noexcept {
  if (!module.image) return {module.path, {}, 0, INT64_MAX};
  const Segment* const segment = module.image->segment_at(address);
  if (segment == nullptr) return {module.path, module.image->build_id(), 0, INT64_MAX};
  return {module.path, module.image->build_id(), segment->address, segment->address + segment->size,
          segment->offset};
}

/// Gives frames their names. For one thread.
class Symbolizer {
 public:
  /// Once `out_of_time` is true, no further table of symbols is read.
  Symbolizer(KernelSymbols kernel, std::vector<std::string> debug_dirs, ShouldStop out_of_time = {})
      : kernel_{std::move(kernel)},
        debug_dirs_{std::move(debug_dirs)},
        out_of_time_{std::move(out_of_time)} {
    debug_dirs_.emplace_back("/usr/lib/debug");
  }

  /// Native frames also get lines and inlined calls.
  void add_lines() noexcept { lines_ = true; }

  /// The kernel's frames get names and lines from `file`, which is of the running build.
  void use_kernel_file(std::unique_ptr<KernelFile> file) noexcept {
    kernel_file_ = std::move(file);
  }

  /// `is_caller` says that the frame is not a stack's innermost.
  Symbol resolve(const Frame& frame, bool is_caller = false) {
    switch (frame.kind()) {
      case Frame::Kind::native: return native(frame.module(), frame.address());
      case Frame::Kind::kernel: return kernel(frame.address(), is_caller);
      case Frame::Kind::stub:
        return {frame.stub()->name, frame.stub()->name, {}, kUnknownKernelRange};
      case Frame::Kind::bpf: return bpf(*frame.program(), static_cast<CodeOffset>(frame.address()));
      case Frame::Kind::no_stack: return {"[no stack]", {}, {}, {}};
      case Frame::Kind::exit: return {"[exit]", {}, {}, {}};
      case Frame::Kind::unsampled: return {"[unsampled]", {}, {}, {}};
      case Frame::Kind::truncated: break;
    }
    return {kTruncatedName, {}, {}, {}};
  }

  const KernelSymbols& kernel_symbols() {
    if (!std::exchange(kernel_is_fresh_, true)) kernel_.refresh([this] { return skips_table(); });
    return kernel_;
  }

  /// Whether frames went without names for lack of time, since the last call.
  bool take_skipped() noexcept { return std::exchange(skipped_, false); }

  /// How many modules went without the lines that they have, since the last call.
  std::uint64_t take_lines_skipped() noexcept { return std::exchange(without_lines_, {}).size(); }

  /// Call it between batches. It releases the symbols of unloaded modules, and makes the next
  /// look-up check for new kernel modules.
  void trim_caches() {
    std::erase_if(modules_, [](const auto& entry) { return entry.second.module.expired(); });
    kernel_is_fresh_ = false;
  }

 private:
  static constexpr CodeRange kUnknownKernelRange{"[kernel]", {}, 0, UINT64_MAX};

  // DWARF is read into the application's memory.
  static constexpr std::uint64_t kMaxDebugInfoSize = std::uint64_t{256} << 20U;
  static constexpr std::uint64_t kMaxKernelDebugInfoSize = std::uint64_t{1} << 30U;

  struct CachedModule {
    std::weak_ptr<const Module> module;
    std::unique_ptr<ModuleSymbols> symbols;
  };

  [[nodiscard]] bool is_late() const { return out_of_time_ && out_of_time_(); }

  bool skips_table() {
    const bool late = is_late();
    skipped_ = skipped_ || late;
    return late;
  }

  Symbol unknown(std::string_view module, const CodeRange& range) {
    name_ = unknown_code_name(module);
    return {name_, {}, {}, range};
  }

  Symbol native(const Module* module, std::uint64_t address) {
    if (module == nullptr) return unknown("[unknown]", {"[unknown]", {}, 0, INT64_MAX});
    if (module->is_generated()) {
      const std::string& name = module->function;
      return {name.empty() ? kGeneratedCode : name,
              name,
              {},
              {kGeneratedCode, {}, 0, INT64_MAX, raw(module->process)}};
    }
    const CodeRange range = module_range(*module, address);
    CachedModule& cached = modules_[module->id];
    if (!cached.symbols) {
      if (module->image && skips_table()) return unknown(module->path, range);
      cached = {module->weak_from_this(), std::make_unique<ModuleSymbols>(*module, debug_dirs_)};
      if (lines_) static_cast<void>(cached.symbols->read_lines(is_late() ? 0 : line_budget_left()));
    }
    const FunctionName& function = cached.symbols->name_at(address);
    const Symbol symbol{function.name, function.system_name, {}, range};
    return function.is_one_of_several ? symbol : with_lines(symbol, *cached.symbols, address);
  }

  [[nodiscard]] std::uint64_t line_budget_left() const noexcept {
    std::uint64_t room = kMaxDebugInfoSize;
    for (const auto& [id, cached] : modules_)
      room -= cached.symbols ? cached.symbols->line_bytes() : 0;
    return room;
  }

  Symbol with_lines(Symbol symbol, ModuleSymbols& symbols, std::uint64_t address) {
    if (symbols.lacks_lines()) without_lines_.insert(&symbols);
    if (const SourcePlace* const place = symbols.place_at(address)) {
      symbol.source = place->source;
      symbol.inlined = place->inlined;
      symbol.lacks_inlined = place->lacks_inlined;
    }
    return symbol;
  }

  Symbol kernel(std::uint64_t address, bool is_caller) {
    const auto symbol = kernel_symbols().find(address);
    if (!symbol) return unknown("[kernel]", kUnknownKernelRange);
    const KernelImage& image = *symbol->image;
    const CodeRange range{image.name, image.build_id, image.start, image.end};
    if (kernel_file_ && !image.build_id.empty() &&
        (kernel_file_->has_read_symbols() || !is_late())) {
      // A caller's address is just past its call, so step back into the call. An interrupted frame
      // may look like a caller, so never step back from a function's first byte.
      const std::uint64_t at = kernel_file_->link_address(address, image.start) -
                               (is_caller && symbol->start != address ? 1 : 0);
      ModuleSymbols& symbols = kernel_file_->symbols(kMaxKernelDebugInfoSize);
      const FunctionName& function = symbols.name_at(at);
      const std::string_view name =
          function.system_name.empty() || function.is_one_of_several ? symbol->name : function.name;
      if (!name.empty()) return with_lines({name, name, {}, range}, symbols, at);
    }
    if (symbol->name.empty()) return unknown(image.name, range);
    return {symbol->name, symbol->name, {}, range};
  }

  Symbol bpf(const Program& program, CodeOffset offset) {
    const ProgramInfo& info = program.info;
    const BpfFunction& function = *program.function_at(offset);
    const BpfFunction& last = info.functions.back();
    name_ = bpf_function_name(info, function);
    // pprof does not look for a file whose name is in brackets.
    file_ = concat("[bpf:", info.name, " id ", std::to_string(raw(info.id)), "]");
    return {name_,
            function.symbol,
            program.source_at(offset).value_or(SourceLine{}),
            {file_, {}, 0, std::uint64_t{raw(last.code_offset)} + last.size}};
  }

  KernelSymbols kernel_;
  bool kernel_is_fresh_ = false;
  std::unique_ptr<KernelFile> kernel_file_;
  bool lines_ = false;
  std::set<const ModuleSymbols*> without_lines_;
  std::vector<std::string> debug_dirs_;
  ShouldStop out_of_time_;
  bool skipped_ = false;
  std::unordered_map<ModuleId, CachedModule> modules_;
  std::string name_;
  std::string file_;
};

}  // namespace sideband::detail
