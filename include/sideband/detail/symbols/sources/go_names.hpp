#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/elf/go_table.hpp"
#include "sideband/detail/symbols/symbol_source.hpp"

namespace sideband::detail {

/// The names of a Go program's functions, as its own tracebacks spell them.
class GoNames final : public SymbolSource {
 public:
  static std::unique_ptr<SymbolSource> open(ModuleFiles& files) {
    auto table = files.image() != nullptr ? GoTable::open(*files.image()) : std::nullopt;
    return std::unique_ptr<SymbolSource>{table ? new GoNames{std::move(*table)} : nullptr};
  }

  std::optional<std::uint64_t> function_start(std::uint64_t address) override {
    const auto function = table_.function_at(address);
    return function ? std::optional{function->start} : std::nullopt;
  }

  FunctionName function_name(std::uint64_t address) override {
    const auto function = table_.function_at(address);
    const std::string name = function ? table_.name(*function).substr(0, 4096) : "";
    return {name, name};
  }

 private:
  explicit GoNames(GoTable table) : table_{std::move(table)} {}

  GoTable table_;
};

}  // namespace sideband::detail
