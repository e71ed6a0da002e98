#pragma once

#include <memory>

#include "sideband/detail/elf/mini_debug_info.hpp"
#include "sideband/detail/symbols/sources/elf_symbols.hpp"

namespace sideband::detail {

/// MiniDebugInfo has the functions of a stripped module that it does not export.
inline std::unique_ptr<SymbolSource> open_mini_symtab(ModuleFiles& files) {
  if (files.image() == nullptr) return nullptr;
  return ElfSymbols::open(files, files.keep(read_mini_debug_info(*files.image())), SHT_SYMTAB);
}

}  // namespace sideband::detail
