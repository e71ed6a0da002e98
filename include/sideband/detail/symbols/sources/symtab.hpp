#pragma once

#include <memory>

#include "sideband/detail/symbols/sources/elf_symbols.hpp"

namespace sideband::detail {

/// The module's full symbol table, which `strip` removes.
inline std::unique_ptr<SymbolSource> open_symtab(ModuleFiles& files) {
  return ElfSymbols::open(files, files.image(), SHT_SYMTAB);
}

}  // namespace sideband::detail
