#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "sideband/detail/elf/debug_file.hpp"
#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/elf/function_starts.hpp"
#include "sideband/detail/elf/module.hpp"
#include "sideband/detail/elf/plt.hpp"
#include "sideband/detail/elf/symbol_table.hpp"
#include "sideband/detail/symbols/source_lines.hpp"

namespace sideband::detail {

struct FunctionName {
  std::string name;         ///< For people.
  std::string system_name;  ///< The linker's or kernel's; empty if the function has no symbol.
};

/// The name of a frame that has no symbol.
inline FunctionName unknown_function(std::string_view module, std::uint64_t offset) {
  return {concat(module, "+0x", hex(offset)), {}};
}

/// Names the functions of one module, from its debug file or its own tables. For one thread. The
/// module has an image, and outlives all use of this object.
class ModuleSymbols {
 public:
  ModuleSymbols(const Module& module, const std::vector<std::string>& debug_dirs)
      : module_{&module}, symbols_{*module.image, SHT_SYMTAB}, plt_{*module.image} {
    if (symbols_.empty()) debug_file_ = find_debug_file(*module.image, module.path, debug_dirs);
    if (debug_file_) symbols_ = SymbolTable{*debug_file_, SHT_SYMTAB};
    if (symbols_.empty()) symbols_ = SymbolTable{*module.image, SHT_DYNSYM};
  }

  ModuleSymbols(const ModuleSymbols&) = delete;
  ModuleSymbols& operator=(const ModuleSymbols&) = delete;

  /// Valid until the next call.
  const FunctionName& name_at(std::uint64_t address) {
    const auto stub = plt_.stub_at(address);
    const auto symbol = stub ? std::nullopt : symbols_.find(address);
    std::uint64_t start = 0;
    if (symbol) {
      start = symbols_.start(*symbol);
    } else {
      start = stub ? stub->address : nameless_start(address);
    }

    if (name_bytes_ > kMaxNameBytes) {
      names_.clear();
      name_bytes_ = 0;
    }
    FunctionName& known = names_[start];
    if (!known.name.empty()) return known;
    if (symbol) known.system_name = symbols_.name(*symbol);
    if (stub) known.system_name = plt_.target(*stub);
    if (known.system_name.empty()) {
      known = unknown_function(base_name(module_->path), start);
    } else {
      known.name = concat(demangle(known.system_name), stub ? "@plt" : "");
      if (stub) known.system_name += "@plt";
    }
    name_bytes_ += sizeof known + known.name.size() + known.system_name.size();
    return known;
  }

  [[nodiscard]] bool starts_function(std::uint64_t address) const noexcept {
    const auto symbol = symbols_.find(address);
    return symbol && symbols_.start(*symbol) == address;
  }

  /// Reads the module's DWARF, or its debug file's, as `DebugInfo::open` does.
  Result<void> read_lines(const std::vector<std::string>& debug_dirs, std::uint64_t max_bytes,
                          DebugInfo::Fetcher fetch = nullptr) {
    const bool own = has_dwarf(*module_->image);
    if (!own && !debug_file_)
      debug_file_ = find_debug_file(*module_->image, module_->path, debug_dirs);
    auto info =
        DebugInfo::open(own || !debug_file_ ? *module_->image : *debug_file_, max_bytes, fetch);
    lacks_lines_ = !info && info.error().code != ENODATA;
    if (!info) return info.error();
    line_bytes_ = info->bytes();
    lines_.emplace(std::move(*info));
    return {};
  }

  [[nodiscard]] std::uint64_t line_bytes() const noexcept { return line_bytes_; }
  /// Whether it has lines that could not be read.
  [[nodiscard]] bool lacks_lines() const noexcept { return lacks_lines_; }

  /// Null without `read_lines`. Valid until the next call.
  const SourcePlace* place_at(std::uint64_t address) {
    return lines_ ? &lines_->at(address) : nullptr;
  }

 private:
  static constexpr std::size_t kMaxNameBytes = std::size_t{4} << 20U;

  std::uint64_t nameless_start(std::uint64_t address) {
    if (!starts_) starts_.emplace(*module_->image);
    return starts_->find(address).value_or(address);
  }

  const Module* module_;
  std::optional<ElfImage> debug_file_;
  SymbolTable symbols_;
  Plt plt_;
  std::optional<FunctionStarts> starts_;
  std::optional<SourceLines> lines_;
  std::uint64_t line_bytes_ = 0;
  bool lacks_lines_ = false;
  std::unordered_map<std::uint64_t, FunctionName> names_;  ///< By the function's start.
  std::size_t name_bytes_ = 0;
};

}  // namespace sideband::detail
