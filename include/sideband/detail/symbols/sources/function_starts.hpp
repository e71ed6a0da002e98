#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "sideband/detail/symbols/symbol_source.hpp"

namespace sideband::detail {

/// The bounds of functions in the unwind tables. It knows no names, but keeps the samples of a
/// function that has no symbol together.
class FunctionStarts final : public SymbolSource {
 public:
  static std::unique_ptr<SymbolSource> open(ModuleFiles& files) {
    if (files.image() == nullptr) return nullptr;
    return std::unique_ptr<SymbolSource>{new FunctionStarts{files}};
  }

  std::optional<std::uint64_t> function_start(std::uint64_t address) override {
    const auto function = files_->function_before(address);
    return function && function->contains(address) ? std::optional{function->address}
                                                   : std::nullopt;
  }

  FunctionName function_name(std::uint64_t /*address*/) override { return {}; }

 private:
  explicit FunctionStarts(ModuleFiles& files) noexcept : files_{&files} {}

  ModuleFiles* files_;
};

}  // namespace sideband::detail
