#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "sideband/detail/elf/dwarf.hpp"

// What a unit's line table says, and how far its compiler and linker let it be trusted.

namespace sideband::detail {

inline bool is_by_gcc(Dwarf_Die unit) { return text_of(unit, DW_AT_producer).starts_with("GNU"); }

inline bool is_optimized(Dwarf_Die unit, Dwarf_Die function) {
  if (!is_by_gcc(unit))
    return ::dwarf_hasattr(&function, DW_AT_call_all_calls) != 0 ||
           ::dwarf_hasattr(&function, DW_AT_GNU_all_call_sites) != 0;
  const std::string_view flags = text_of(unit, DW_AT_producer);
  const std::size_t last = flags.rfind(" -O");
  if (last == std::string_view::npos)
    // The flags were not recorded, so assume that it is.
    return flags.find(" -") == std::string_view::npos;
  return !flags.substr(last).starts_with(" -O0");
}

/// False for optimized code built with `-fno-var-tracking`. GCC then gives one register for a
/// variable in the whole function, even where the register holds something else.
inline bool tracks_variables(Dwarf_Die unit, Dwarf_Die function) {
  const std::string_view flags = text_of(unit, DW_AT_producer);
  const bool switched_off = flags.ends_with(" -fno-var-tracking") ||
                            flags.find(" -fno-var-tracking ") != std::string_view::npos;
  return !switched_off || !is_optimized(unit, function);
}

struct Statement {
  Dwarf_Line* row;
  std::uint64_t address;
  std::uint64_t view;  ///< How many rows come before it at its address.
};

/// Calls `visit(statement)` in the order of addresses.
template <class Visit>
void for_each_statement(Dwarf_Die unit, Visit visit) {
  Dwarf_Lines* rows = nullptr;
  std::size_t count = 0;
  if (::dwarf_getsrclines(&unit, &rows, &count) != 0) return;
  Statement last{nullptr, UINT64_MAX, 0};
  for (std::size_t index = 0; index < count; ++index) {
    Dwarf_Line* const row = ::dwarf_onesrcline(rows, index);
    Dwarf_Addr address = 0;
    bool starts = false;
    bool ends = false;
    ::dwarf_lineaddr(row, &address);
    ::dwarf_linebeginstatement(row, &starts);
    ::dwarf_lineendsequence(row, &ends);
    if (ends) continue;
    last = {row, address, address == last.address ? last.view + 1 : 0};
    if (starts) visit(last);
  }
}

/// The end of the addresses that the line table gives to code that the linker dropped. Those rows
/// count from address 0, so in a small file they overlap real code, and a breakpoint at one could
/// split an instruction.
inline std::uint64_t end_of_dropped_code(Dwarf_Die unit) {
  std::uint64_t highest = 0;
  for_each_descendant(unit, [&](Dwarf_Die die, std::span<const Dwarf_Die> /*ancestors*/) {
    if (tag_of(die) != DW_TAG_subprogram) return;
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (std::ptrdiff_t next = 0; (next = ::dwarf_ranges(&die, next, &base, &start, &end)) > 0;) {
      if (start <= 1) highest = std::max<std::uint64_t>(highest, end);
    }
  });
  return highest;
}

/// The address at which the prologue ends. Clang marks it; with GCC it is the function's second
/// statement.
inline std::uint64_t after_prologue(Dwarf_Die unit, Dwarf_Die function, std::uint64_t entry) {
  std::optional<std::uint64_t> found;
  for_each_statement(unit, [&](const Statement& at) {
    bool marked = false;
    ::dwarf_lineprologueend(at.row, &marked);
    if (!found && at.address >= entry && (is_by_gcc(unit) ? at.address > entry : marked) &&
        ::dwarf_haspc(&function, at.address) == 1)
      found = at.address;
  });
  return found.value_or(entry);
}

}  // namespace sideband::detail
