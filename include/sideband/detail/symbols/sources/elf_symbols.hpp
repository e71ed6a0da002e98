#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "sideband/detail/elf/symbol_table.hpp"
#include "sideband/detail/symbols/folded_names.hpp"
#include "sideband/detail/symbols/symbol_source.hpp"

namespace sideband::detail {

/// Names from one ELF symbol table. The sources that have such a table share this class.
class ElfSymbols final : public SymbolSource {
 public:
  /// `type` is `SHT_SYMTAB` or `SHT_DYNSYM`. Null if there is no image, or no function in the
  /// table.
  static std::unique_ptr<SymbolSource> open(ModuleFiles& files, const ElfImage* image,
                                            std::uint32_t type) {
    if (image == nullptr) return nullptr;
    SymbolTable table{*image, type};
    if (table.empty()) return nullptr;
    return std::unique_ptr<SymbolSource>{new ElfSymbols{files, std::move(table)}};
  }

  std::optional<std::uint64_t> function_start(std::uint64_t address) override {
    const auto symbol = table_.find(address);
    if (!symbol) return std::nullopt;
    const std::uint64_t start = table_.start(*symbol);
    if (table_.has_size(*symbol)) return start;
    // The unwind tables may show that a function without a symbol lies between.
    const auto other = files_->function_before(address);
    const bool is_another =
        other && (other->address > start || (other->contains(start) && !other->contains(address)));
    return is_another ? std::nullopt : std::optional{start};
  }

  bool knows_end(std::uint64_t address) override {
    return table_.has_size(table_.find(address).value_or(0));
  }

  FunctionName function_name(std::uint64_t address) override {
    return name_of_aliases(table_.aliases(table_.find(address).value_or(0)));
  }

 private:
  ElfSymbols(ModuleFiles& files, SymbolTable table) : files_{&files}, table_{std::move(table)} {}

  ModuleFiles* files_;
  SymbolTable table_;
};

}  // namespace sideband::detail
