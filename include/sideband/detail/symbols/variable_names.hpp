#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/elf/debug_file.hpp"
#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/elf/symbol_table.hpp"

namespace sideband::detail {

/// Names the global variables of modules. For one thread.
class VariableNames {
 public:
  explicit VariableNames(std::vector<std::string> debug_dirs) noexcept
      : debug_dirs_{std::move(debug_dirs)} {}

  /// `NAME`, or `NAME+0xOFFSET` for a member. Empty if the address is in no variable.
  std::string at(const CodeAddress& place) {
    constexpr std::size_t kMaxModules = 64;
    if (place.module == nullptr || !place.module->image) return {};
    if (tables_.size() >= kMaxModules) tables_.clear();
    std::unique_ptr<Table>& known = tables_[place.module->id];
    if (!known) known = std::make_unique<Table>(*place.module, *place.module->image, debug_dirs_);
    const SymbolTable& symbols = known->symbols;
    const auto found = symbols.find(place.address);
    const auto aliases = found ? symbols.aliases(*found) : std::vector<SymbolTable::Alias>{};
    if (!found || aliases.empty()) return {};
    const std::uint64_t offset = place.address - symbols.start(*found);
    return concat(demangle(aliases.front().name).substr(0, 200),
                  offset != 0 ? concat("+0x", hex(offset)) : "");
  }

 private:
  struct Table {
    Table(const Module& of_module, const ElfImage& image,
          const std::vector<std::string>& debug_dirs)
        : module{of_module.shared_from_this()},
          debug_file{image.section(".symtab")
                         ? std::nullopt
                         : find_debug_file(image, of_module.path, folders(of_module, debug_dirs))},
          symbols{debug_file ? *debug_file : image,
                  static_cast<std::uint32_t>(debug_file || image.section(".symtab") ? SHT_SYMTAB
                                                                                    : SHT_DYNSYM),
                  SymbolTable::Content::variables} {}

    std::shared_ptr<const Module> module;
    std::optional<ElfImage> debug_file;
    SymbolTable symbols;
  };

  static std::vector<std::string> folders(const Module& module, std::vector<std::string> all) {
    all.insert(all.end(), module.debug_dirs.begin(), module.debug_dirs.end());
    all.emplace_back("/usr/lib/debug");
    return all;
  }

  std::vector<std::string> debug_dirs_;
  std::unordered_map<ModuleId, std::unique_ptr<Table>> tables_;
};

}  // namespace sideband::detail
