#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "sideband/elf/debug_file.hpp"
#include "sideband/elf/function_starts.hpp"
#include "sideband/elf/module.hpp"
#include "sideband/elf/plt.hpp"
#include "sideband/elf/symbol_table.hpp"

namespace sideband::detail {

struct FunctionName {
  std::string name;         ///< For people.
  std::string system_name;  ///< The linker's or kernel's; empty if the function has no symbol.
};

/// How deeply a mangled name's back references (`S3_`) can nest. Each level can double the
/// demangled name, and the demangler has no limit of its own. Clang's own symbols reach 10.
inline std::size_t back_reference_depth(std::string_view symbol) noexcept {
  std::size_t depth = 0;
  std::uint64_t newest = 0;
  for (take_until(symbol, 'S'); !symbol.empty(); take_until(symbol, 'S')) {
    const std::string_view id =
        symbol.substr(0, symbol.find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"));
    if (id.size() > 2 || !symbol.substr(id.size()).starts_with('_')) continue;
    const std::uint64_t number = parse_unsigned(id, 36).value_or(0);
    if (number > newest) ++depth;
    newest = std::max(newest, number);
  }
  return depth;
}

/// Names longer than 4 KiB are cut, and those that could take megabytes stay mangled.
inline std::string demangle(const std::string& symbol) {
  constexpr std::size_t kLongest = 4096;
  constexpr std::size_t kDeepest = 14;
  if (!symbol.starts_with("_Z") || back_reference_depth(symbol) > kDeepest)
    return symbol.substr(0, kLongest);
  const std::unique_ptr<char, void (*)(void*)> text{
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), &std::free};
  return std::string{(text ? std::string_view{text.get()} : symbol).substr(0, kLongest)};
}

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

    if (name_bytes_ > kMostNameBytes) {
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

 private:
  static constexpr std::size_t kMostNameBytes = std::size_t{4} << 20U;

  std::uint64_t nameless_start(std::uint64_t address) {
    if (!starts_) starts_.emplace(*module_->image);
    return starts_->find(address).value_or(address);
  }

  const Module* module_;
  std::optional<ElfImage> debug_file_;
  SymbolTable symbols_;
  Plt plt_;
  std::optional<FunctionStarts> starts_;
  std::unordered_map<std::uint64_t, FunctionName> names_;  ///< By the function's start.
  std::size_t name_bytes_ = 0;
};

}  // namespace sideband::detail
