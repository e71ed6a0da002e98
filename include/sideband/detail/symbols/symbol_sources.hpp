#pragma once

#include <array>

#include "sideband/detail/symbols/sources/debug_symtab.hpp"
#include "sideband/detail/symbols/sources/dynsym.hpp"
#include "sideband/detail/symbols/sources/function_starts.hpp"
#include "sideband/detail/symbols/sources/go_names.hpp"
#include "sideband/detail/symbols/sources/mini_symtab.hpp"
#include "sideband/detail/symbols/sources/plt_stubs.hpp"
#include "sideband/detail/symbols/sources/symtab.hpp"

namespace sideband::detail {

/// The sources of a module's names. The first one that covers an address names it.
inline constexpr std::array kSymbolSources{
    SymbolSourceEntry{.open = &PltStubs::open},
    SymbolSourceEntry{.open = &GoNames::open, .is_symbol_table = true},
    SymbolSourceEntry{.open = &open_symtab, .is_symbol_table = true},
    SymbolSourceEntry{.open = &open_debug_symtab, .is_symbol_table = true},
    SymbolSourceEntry{.open = &open_mini_symtab, .is_symbol_table = true},
    SymbolSourceEntry{.open = &open_dynsym, .is_symbol_table = true},
    SymbolSourceEntry{.open = &FunctionStarts::open},
};

}  // namespace sideband::detail
