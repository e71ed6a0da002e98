#pragma once

#include <memory>

#include "sideband/detail/symbols/sources/elf_symbols.hpp"

namespace sideband::detail {

/// The full symbol table in a stripped module's separate debug file.
inline std::unique_ptr<SymbolSource> open_debug_symtab(ModuleFiles& files) {
  return ElfSymbols::open(files, files.debug_file(), SHT_SYMTAB);
}

}  // namespace sideband::detail
