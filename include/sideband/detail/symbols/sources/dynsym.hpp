#pragma once

#include <memory>

#include "sideband/detail/symbols/sources/elf_symbols.hpp"

namespace sideband::detail {

/// The functions that the module exports. Even a stripped module has this table.
inline std::unique_ptr<SymbolSource> open_dynsym(ModuleFiles& files) {
  return ElfSymbols::open(files, files.image(), SHT_DYNSYM);
}

}  // namespace sideband::detail
