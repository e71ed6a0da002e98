#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/scope_index.hpp"
#include "sideband/detail/sources/probe/dwarf_statements.hpp"
#include "sideband/detail/sources/probe/dwarf_variables.hpp"

namespace sideband::detail {

inline Site without_debug_info(const ProbeDefinition& definition, const std::string& name,
                               std::uint64_t address) {
  Site site{name, address};
  DwarfTypes none;
  resolve_arguments(site, definition, {}, none, concat(name, " has no debug info"));
  return site;
}

/// Finds a definition's sites, and their arguments, in DWARF.
class DwarfSites {
 public:
  /// `code` is the image that has the unwind tables. Both outlive this object.
  DwarfSites(const DebugInfo& info, const ElfImage& code, std::optional<std::uint64_t> slide,
             bool is_library)
      : info_{&info},
        elf_{code.open()},
        loaded_tables_{::dwarf_getcfi_elf(elf_.get()), &::dwarf_cfi_end},
        tables_{loaded_tables_.get(), ::dwarf_getcfi(info.get())},
        slide_{slide},
        is_library_{is_library} {}

  /// The sites of the matching functions, by the address of the function's entry or of the inlined
  /// call. Functions that start at one of `split_parts` are left out.
  std::map<std::uint64_t, Site> of_functions(const ProbeDefinition& definition,
                                             const std::set<std::uint64_t>& split_parts,
                                             const ShouldStop& should_stop) {
    const std::vector<Dwarf_Die> units = info_->units();
    const auto wanted =
        declarations_matching(FunctionPattern{definition.function}, units, should_stop);
    std::map<std::uint64_t, Site> sites;
    for (auto unit = units.begin(); unit != units.end() && !wanted.empty() && !should_stop();
         ++unit) {
      for_each_descendant(*unit, [&](Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
        const bool inlined = tag_of(die) == DW_TAG_inlined_subroutine;
        if (inlined ? !definition.inlines || is_rejoined_part(die, ancestors)
                    : tag_of(die) != DW_TAG_subprogram)
          return;
        const auto name = wanted.find(declaration_of(die).addr);
        const auto entry = name != wanted.end() ? entry_of(die) : std::nullopt;
        if (!entry || sites.contains(*entry) || sites.size() > kMaxSites ||
            (!inlined && split_parts.contains(*entry)))
          return;
        std::vector<Dwarf_Die> scopes{ancestors.begin(), ancestors.end()};
        scopes.push_back(die);
        // Calls in a function that the linker has dropped keep small addresses.
        if (Dwarf_Die outer = innermost(scopes, false);
            !entry_of(outer) || ::dwarf_haspc(&outer, *entry) != 1)
          return;
        sites[*entry] = site_at_entry(definition, name->second, scopes, *entry);
      });
    }
    return sites;
  }

  /// For a symbol that DWARF knows by another name, as it does an alias.
  Site at_symbol(const ProbeDefinition& definition, const std::string& name,
                 std::uint64_t address) {
    const std::vector<Dwarf_Die> scopes = index_.at(address);
    if (scopes.size() < 2 || entry_of(scopes[1]) != address)
      return without_debug_info(definition, name, address + slide_.value_or(0));
    return site_at_entry(definition, name, std::span{scopes}.first(2), address);
  }

  Result<std::map<std::uint64_t, Site>> of_line(const ProbeDefinition& definition,
                                                std::string_view where) {
    std::set<std::string> files;
    std::set<std::uint64_t> lines;
    std::multimap<int, Statement> starts;  // By column.
    bool among_dropped_code = false;
    for (const Dwarf_Die& unit : info_->units()) {
      for_each_statement(unit, [&](const Statement& at) {
        const char* const path = ::dwarf_linesrc(at.row, nullptr, nullptr);
        int line = 0;
        int column = 0;
        if (path == nullptr || ::dwarf_lineno(at.row, &line) != 0 ||
            ::dwarf_linecol(at.row, &column) != 0)
          return;
        if (!is_file(path, unit, definition.file))
          return static_cast<void>(files.emplace(base_name(path)));
        lines.insert(static_cast<std::uint64_t>(line));
        if (static_cast<std::uint64_t>(line) != definition.line) return;
        const std::vector<Dwarf_Die> scopes = index_.at(at.address);
        if (scopes.size() < 2 || scopes.front().addr != unit.addr) return;
        among_dropped_code = among_dropped_code || is_among_dropped_code(unit, at.address);
        starts.emplace(column, at);
      });
    }
    if (among_dropped_code)
      return Error{concat(where,
                          " has lines of code that the linker dropped at the same addresses; name "
                          "a function, or link without --gc-sections"),
                   ENOTSUP};
    if (lines.empty())
      return Error{concat(where, " has no code from ", definition.file,
                          did_you_mean(base_name(definition.file), files)),
                   ENOENT};
    auto sites = sites_at_statements(definition, starts);
    if (!sites.empty()) return sites;
    const auto next = lines.upper_bound(definition.line);
    return Error{concat(definition.file, " has no code at line ", std::to_string(definition.line),
                        "; the nearest is at line ",
                        std::to_string(next != lines.end() ? *next : *lines.rbegin())),
                 ENOENT};
  }

 private:
  /// The names of the functions that match, by the address of their DIE.
  static std::map<const void*, std::string> declarations_matching(
      const FunctionPattern& pattern, const std::vector<Dwarf_Die>& units,
      const ShouldStop& should_stop) {
    std::map<const void*, std::string> found;
    for (auto unit = units.begin(); unit != units.end() && !should_stop(); ++unit) {
      for_each_descendant(*unit, [&](Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
        if (tag_of(die) != DW_TAG_subprogram || declaration_of(die).addr != die.addr) return;
        if (std::string name = qualified_name(die, ancestors); pattern.matches(name))
          found[die.addr] = std::move(name);
      });
    }
    return found;
  }

  static std::optional<std::uint64_t> entry_of(Dwarf_Die die) {
    std::optional<std::uint64_t> entry;
    for_each_range(
        die, [&](std::uint64_t start, std::uint64_t /*end*/) { entry = entry.value_or(start); });
    // An inlined call may have no instruction of its own.
    if (Dwarf_Addr stated = 0; ::dwarf_entrypc(&die, &stated) == 0 &&
                               (entry || tag_of(die) == DW_TAG_inlined_subroutine) && stated > 1)
      return stated;
    return entry;
  }

  /// Whether an inlined call is only the rest of a function that GCC split and then inlined again.
  /// GCC describes that as a call from the function to itself, at the place of its declaration.
  static bool is_rejoined_part(Dwarf_Die call, std::span<const Dwarf_Die> ancestors) {
    return number_of(call, DW_AT_call_line) == number_of(call, DW_AT_decl_line) &&
           number_of(call, DW_AT_call_column) == number_of(call, DW_AT_decl_column) &&
           std::any_of(ancestors.begin(), ancestors.end(), [&](Dwarf_Die outer) {
             return declaration_of(outer).addr == declaration_of(call).addr;
           });
  }

  static bool is_file(std::string_view path, Dwarf_Die unit, const std::string& typed) {
    if (base_name(path) != base_name(typed)) return false;
    const std::string whole = path.starts_with('/')
                                  ? std::string{path}
                                  : concat(text_of(unit, DW_AT_comp_dir), "/", path);
    return whole == typed ||
           whole.ends_with(concat("/", typed.substr(typed.starts_with("./") ? 2 : 0)));
  }

  bool is_among_dropped_code(Dwarf_Die unit, std::uint64_t address) {
    const auto [end, is_new] = dropped_ends_.try_emplace(unit.addr);
    if (is_new) end->second = end_of_dropped_code(unit);
    return address < end->second;
  }

  /// Whether the function's frame is complete at `address`. A function that may return early often
  /// builds the rest of its frame later.
  [[nodiscard]] bool has_whole_frame(Dwarf_Die unit, Dwarf_Die function,
                                     std::uint64_t address) const {
    const auto there = frame_address(tables_, address);
    bool whole = there.has_value();
    for_each_statement(unit, [&](const Statement& other) {
      const auto later = whole && ::dwarf_haspc(&function, other.address) == 1
                             ? frame_address(tables_, other.address)
                             : Error{};
      if (later && (later->base == there->base ? later->addend > there->addend
                                               : there->base == kStackRegister))
        whole = false;
    });
    return whole;
  }

  /// Removes the scopes of functions that the probed line calls. A statement's first instruction
  /// may belong to a function that is inlined on that line or just after it.
  static void remove_callee_scopes(std::vector<Dwarf_Die>& scopes,
                                   const ProbeDefinition& definition) {
    std::size_t kept = 2;
    std::uint64_t nearest = 0;
    bool inside = true;
    for (std::size_t at = 1; at < scopes.size(); ++at) {
      if (tag_of(scopes[at]) != DW_TAG_lexical_block) {
        if (at > 1 && number_of(scopes[at], DW_AT_call_line) == definition.line && inside) break;
        const char* const file = ::dwarf_decl_file(&scopes[at]);
        const std::uint64_t start = number_of(scopes[at], DW_AT_decl_line).value_or(nearest);
        inside = (file == nullptr || base_name(file) == base_name(definition.file)) &&
                 start <= definition.line && start >= nearest;
        if (inside) nearest = start;
      }
      if (inside) kept = at + 1;
    }
    scopes.resize(kept);
  }

  static Dwarf_Die innermost(std::span<const Dwarf_Die> scopes, bool or_inlined) {
    const auto found = std::find_if(scopes.rbegin(), scopes.rend(), [&](Dwarf_Die at) {
      return tag_of(at) == DW_TAG_subprogram ||
             (or_inlined && tag_of(at) == DW_TAG_inlined_subroutine);
    });
    return found != scopes.rend() ? *found : scopes.back();
  }

  Site site_at_entry(const ProbeDefinition& definition, const std::string& name,
                     std::span<const Dwarf_Die> scopes, std::uint64_t entry,
                     std::optional<DwarfPoint::Line> line = {}) {
    const Dwarf_Die function = innermost(scopes, false);
    DwarfPoint point{DwarfPoint::Kind::entry, entry, function, entry, tables_, slide_, line};
    if (!is_among_dropped_code(scopes.front(), entry))
      point.after_prologue = after_prologue(scopes.front(), function, entry);
    if (entry_of(function) != entry) point.kind = DwarfPoint::Kind::inlined_entry;
    // Without optimization, variables are only ever said to be in their stack slots.
    if (function.addr == scopes.back().addr && !is_optimized(scopes.front(), function) &&
        point.after_prologue != entry && definition.names_variables()) {
      point.kind = DwarfPoint::Kind::after_prologue;
      point.address = point.after_prologue;
    } else if (!has_whole_frame(scopes.front(), function, point.after_prologue)) {
      point.after_prologue = 0;
    }
    return make_site(definition, name, scopes, point);
  }

  /// Chooses one site for each time that the line runs. With optimization, GCC marks each copy of a
  /// statement once, so every copy counts. Other builds mark several starts for one run, so only
  /// the first in each function counts.
  std::map<std::uint64_t, Site> sites_at_statements(const ProbeDefinition& definition,
                                                    const std::multimap<int, Statement>& starts) {
    std::map<const void*, std::uint64_t> first_in_function;
    std::map<std::uint64_t, Site> sites;
    for (const auto& [column, start] : starts) {
      const std::uint64_t address = start.address;
      if (sites.contains(address) || sites.size() > kMaxSites) continue;
      std::vector<Dwarf_Die> scopes = index_.at(address);
      remove_callee_scopes(scopes, definition);
      const Dwarf_Die owner = innermost(scopes, true);
      if (!definition.inlines && owner.addr != scopes[1].addr) continue;
      if (is_by_gcc(scopes[0]) && is_optimized(scopes[0], scopes[1])) {
        if (column != starts.begin()->first) continue;
      } else if (const auto [first, is_new] = first_in_function.try_emplace(owner.addr, address);
                 !is_new) {
        if (first->second <= address) continue;
        sites.erase(std::exchange(first->second, address));
      }
      const std::string name = plain_symbol_name(linkage_name_of(owner));
      const DwarfPoint::Line line{definition.line, start.view};
      sites[address] = entry_of(scopes[1]) == address
                           ? site_at_entry(definition, name, scopes, address, line)
                           : make_site(definition, name, scopes,
                                       {DwarfPoint::Kind::statement, address, scopes[1], address,
                                        tables_, slide_, line});
    }
    return sites;
  }

  Site make_site(const ProbeDefinition& definition, const std::string& name,
                 std::span<const Dwarf_Die> scopes, DwarfPoint point) {
    const Dwarf_Die unit = scopes.front();
    const Dwarf_Die owner = innermost(scopes, true);
    Site site{
        name, point.address + slide_.value_or(0),
        owner.addr == point.function.addr ? "" : plain_symbol_name(linkage_name_of(point.function)),
        point.kind == DwarfPoint::Kind::entry};
    point.frame_base_valid =
        is_by_gcc(unit) || has_whole_frame(unit, point.function, point.address);
    point.tracked = tracks_variables(unit, point.function);
    while (scopes.front().addr != owner.addr) scopes = scopes.subspan(1);
    DwarfVariables variables{scopes, point};
    for (const ArgumentSpec& spec : definition.arguments) {
      if (!spec.from_register && spec.variable != ArgumentSpec::kAllParameters)
        variables.add_global(spec.variable, unit, name, is_library_);
    }
    std::move(variables).resolve(site, definition);
    return site;
  }

  const DebugInfo* info_;
  ScopeIndex index_{*info_};
  ElfHandle elf_;
  std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> loaded_tables_;
  std::array<Dwarf_CFI*, 2> tables_;
  std::optional<std::uint64_t> slide_;
  bool is_library_;
  std::map<const void*, std::uint64_t> dropped_ends_;  ///< By unit.
};

}  // namespace sideband::detail
