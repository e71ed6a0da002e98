#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/elf/symbol_table.hpp"
#include "sideband/detail/symbols/symbol_source.hpp"

namespace sideband::detail {

/// Names from one ELF symbol table. The sources that have such a table share this class.
class ElfSymbols final : public SymbolSource {
 public:
  /// `type` is `SHT_SYMTAB` or `SHT_DYNSYM`. Null if there is no image, or no function in the
  /// table.
  static std::unique_ptr<SymbolSource> open(const ElfImage* image, std::uint32_t type) {
    if (image == nullptr) return nullptr;
    SymbolTable table{*image, type};
    if (table.empty()) return nullptr;
    return std::unique_ptr<SymbolSource>{new ElfSymbols{std::move(table)}};
  }

  std::optional<std::uint64_t> function_start(std::uint64_t address) override {
    const auto symbol = table_.find(address);
    if (!symbol) return std::nullopt;
    return table_.start(*symbol);
  }

  FunctionName function_name(std::uint64_t address) override {
    const std::string name = table_.name(*table_.find(address));
    return {demangle(name), name};
  }

 private:
  explicit ElfSymbols(SymbolTable table) : table_{std::move(table)} {}

  SymbolTable table_;
};

}  // namespace sideband::detail
