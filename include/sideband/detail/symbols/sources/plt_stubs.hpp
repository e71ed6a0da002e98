#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/elf/plt.hpp"
#include "sideband/detail/symbols/symbol_source.hpp"

namespace sideband::detail {

/// Names each PLT stub after the function that it jumps to, as in `memcpy@plt`.
class PltStubs final : public SymbolSource {
 public:
  static std::unique_ptr<SymbolSource> open(ModuleFiles& files) {
    if (files.image() == nullptr) return nullptr;
    return std::unique_ptr<SymbolSource>{new PltStubs{*files.image()}};
  }

  std::optional<std::uint64_t> function_start(std::uint64_t address) override {
    const auto stub = plt_.stub_at(address);
    if (!stub) return std::nullopt;
    return stub->address;
  }

  FunctionName function_name(std::uint64_t address) override {
    const std::string target = plt_.target(*plt_.stub_at(address));
    if (target.empty()) return {};
    return {concat(demangle(target), "@plt"), concat(target, "@plt")};
  }

 private:
  explicit PltStubs(const ElfImage& image) : plt_{image} {}

  Plt plt_;
};

}  // namespace sideband::detail
