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

#include "sideband/elf/scope_index.hpp"
#include "sideband/probe/dwarf_location.hpp"
#include "sideband/probe/dwarf_types.hpp"
#include "sideband/probe/function_pattern.hpp"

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
  DwarfSites(const DebugInfo& info, const ElfImage& code, std::optional<std::uint64_t> slide)
      : info_{&info},
        elf_{code.open()},
        loaded_tables_{::dwarf_getcfi_elf(elf_.get()), &::dwarf_cfi_end},
        tables_{loaded_tables_.get(), ::dwarf_getcfi(info.get())},
        slide_{slide} {}

  /// By the address of their function's entry, or else their own. `split_parts` are left out.
  std::map<std::uint64_t, Site> of_functions(const ProbeDefinition& definition,
                                             const std::set<std::uint64_t>& split_parts,
                                             const GiveUp& give_up) {
    const std::vector<Dwarf_Die> units = info_->units();
    const auto wanted = declarations_matching(FunctionPattern{definition.function}, units, give_up);
    std::map<std::uint64_t, Site> sites;
    for (auto unit = units.begin(); unit != units.end() && !wanted.empty() && !give_up(); ++unit) {
      for_each_descendant(*unit, [&](Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
        const bool inlined = tag_of(die) == DW_TAG_inlined_subroutine;
        if (inlined ? !definition.inlines || is_rejoined_part(die, ancestors)
                    : tag_of(die) != DW_TAG_subprogram)
          return;
        const auto name = wanted.find(declaration_of(die).addr);
        const auto entry = name != wanted.end() ? entry_of(die) : std::nullopt;
        if (!entry || sites.contains(*entry) || sites.size() > kMostSites ||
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
    std::multimap<int, std::uint64_t> starts;  // By column.
    for (const Dwarf_Die& unit : info_->units()) {
      for_each_statement(unit, [&](Dwarf_Line* row, std::uint64_t address) {
        const char* const path = ::dwarf_linesrc(row, nullptr, nullptr);
        int line = 0;
        int column = 0;
        if (path == nullptr || ::dwarf_lineno(row, &line) != 0 ||
            ::dwarf_linecol(row, &column) != 0)
          return;
        if (!is_file(path, unit, definition.file))
          return static_cast<void>(files.emplace(base_name(path)));
        lines.insert(static_cast<std::uint64_t>(line));
        if (static_cast<std::uint64_t>(line) == definition.line) starts.emplace(column, address);
      });
    }
    if (lines.empty())
      return Error{concat(where, " has no code from ", definition.file,
                          suggest(base_name(definition.file), files)),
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
  /// Their names, by the address of their DIE.
  static std::map<const void*, std::string> declarations_matching(
      const FunctionPattern& pattern, const std::vector<Dwarf_Die>& units, const GiveUp& give_up) {
    std::map<const void*, std::string> found;
    for (auto unit = units.begin(); unit != units.end() && !give_up(); ++unit) {
      for_each_descendant(*unit, [&](Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
        if (tag_of(die) != DW_TAG_subprogram || declaration_of(die).addr != die.addr) return;
        if (std::string name = qualified_name(die, ancestors); pattern.matches(name))
          found[die.addr] = std::move(name);
      });
    }
    return found;
  }

  static Dwarf_Die declaration_of(Dwarf_Die die) noexcept {
    for (int step = 0; step < 8; ++step) {
      Dwarf_Attribute link;
      if (::dwarf_attr(&die, DW_AT_abstract_origin, &link) == nullptr &&
          ::dwarf_attr(&die, DW_AT_specification, &link) == nullptr)
        break;
      ::dwarf_formref_die(&link, &die);
    }
    return die;
  }

  static std::string qualified_name(Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
    std::string name;
    for (const Dwarf_Die& scope : ancestors.subspan(1)) {
      if (const std::string_view part = text_of(scope, DW_AT_name); !part.empty())
        name.append(part).append("::");
    }
    name += text_of(die, DW_AT_name);
    return name.find('<') == std::string::npos ? name : plain_function_name(name);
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

  /// GCC describes the rest of a function that it has split as a call from the function's own name.
  static bool is_rejoined_part(Dwarf_Die call, std::span<const Dwarf_Die> ancestors) {
    return number_of(call, DW_AT_call_line) == number_of(call, DW_AT_decl_line) &&
           number_of(call, DW_AT_call_column) == number_of(call, DW_AT_decl_column) &&
           std::any_of(ancestors.begin(), ancestors.end(), [&](Dwarf_Die outer) {
             return declaration_of(outer).addr == declaration_of(call).addr;
           });
  }

  static bool is_by_gcc(Dwarf_Die unit) noexcept {
    return text_of(unit, DW_AT_producer).starts_with("GNU");
  }

  static bool is_optimized(Dwarf_Die unit, Dwarf_Die function) {
    if (!is_by_gcc(unit))
      return ::dwarf_hasattr(&function, DW_AT_call_all_calls) != 0 ||
             ::dwarf_hasattr(&function, DW_AT_GNU_all_call_sites) != 0;
    const std::string_view flags = text_of(unit, DW_AT_producer);
    const std::size_t last = flags.rfind(" -O");
    if (last == std::string_view::npos)
      return flags.find(" -") == std::string_view::npos;  // They were not recorded.
    return !flags.substr(last).starts_with(" -O0");
  }

  static bool is_file(std::string_view path, Dwarf_Die unit, const std::string& typed) {
    if (base_name(path) != base_name(typed)) return false;
    const std::string whole = path.starts_with('/')
                                  ? std::string{path}
                                  : concat(text_of(unit, DW_AT_comp_dir), "/", path);
    return whole == typed ||
           whole.ends_with(concat("/", typed.substr(typed.starts_with("./") ? 2 : 0)));
  }

  /// Calls `visit(row, address)` in the order of addresses.
  template <class Visit>
  static void for_each_statement(Dwarf_Die unit, Visit visit) {
    Dwarf_Lines* rows = nullptr;
    std::size_t count = 0;
    if (::dwarf_getsrclines(&unit, &rows, &count) != 0) return;
    for (std::size_t index = 0; index < count; ++index) {
      Dwarf_Line* const row = ::dwarf_onesrcline(rows, index);
      Dwarf_Addr address = 0;
      bool starts = false;
      bool ends = false;
      ::dwarf_lineaddr(row, &address);
      ::dwarf_linebeginstatement(row, &starts);
      ::dwarf_lineendsequence(row, &ends);
      if (starts && !ends) visit(row, address);
    }
  }

  /// Clang marks it. For GCC it is the function's second statement.
  static std::uint64_t after_prologue(Dwarf_Die unit, Dwarf_Die function, std::uint64_t entry) {
    std::optional<std::uint64_t> found;
    for_each_statement(unit, [&](Dwarf_Line* row, std::uint64_t address) {
      bool marked = false;
      ::dwarf_lineprologueend(row, &marked);
      if (!found && address >= entry && (is_by_gcc(unit) ? address > entry : marked) &&
          ::dwarf_haspc(&function, address) == 1)
        found = address;
    });
    return found.value_or(entry);
  }

  /// A function that may return early builds the rest of its frame later.
  [[nodiscard]] bool has_whole_frame(Dwarf_Die unit, Dwarf_Die function,
                                     std::uint64_t address) const {
    const auto there = frame_address(tables_, address);
    bool whole = there.has_value();
    for_each_statement(unit, [&](Dwarf_Line* /*row*/, std::uint64_t other) {
      const auto later =
          whole && ::dwarf_haspc(&function, other) == 1 ? frame_address(tables_, other) : Error{};
      if (later && (later->base == there->base ? later->addend > there->addend
                                               : there->base == kStackRegister))
        whole = false;
    });
    return whole;
  }

  /// A statement may begin with an instruction of a function that is inlined there, or just after.
  static void leave_callees(std::vector<Dwarf_Die>& scopes, const ProbeDefinition& definition) {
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
                     std::span<const Dwarf_Die> scopes, std::uint64_t entry) {
    const Dwarf_Die function = innermost(scopes, false);
    DwarfPoint point{DwarfPoint::Kind::entry,
                     entry,
                     function,
                     after_prologue(scopes.front(), function, entry),
                     tables_,
                     slide_};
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

  /// Optimizing GCC marks each copy of a statement once. Otherwise a line has several starts for
  /// one pass, and only the first in each function counts.
  std::map<std::uint64_t, Site> sites_at_statements(
      const ProbeDefinition& definition, const std::multimap<int, std::uint64_t>& starts) {
    std::map<const void*, std::uint64_t> first_in_function;
    std::map<std::uint64_t, Site> sites;
    for (const auto& [column, address] : starts) {
      std::vector<Dwarf_Die> scopes = index_.at(address);
      if (scopes.size() < 2 || sites.size() > kMostSites) continue;
      leave_callees(scopes, definition);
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
      sites[address] = entry_of(scopes[1]) == address
                           ? site_at_entry(definition, name, scopes, address)
                           : make_site(definition, name, scopes,
                                       {DwarfPoint::Kind::statement, address, scopes[1], address,
                                        tables_, slide_});
    }
    return sites;
  }

  Site make_site(const ProbeDefinition& definition, const std::string& name,
                 std::span<const Dwarf_Die> scopes, const DwarfPoint& point) {
    const Dwarf_Die owner = innermost(scopes, true);
    Site site{
        name, point.address + slide_.value_or(0),
        owner.addr == point.function.addr ? "" : plain_symbol_name(linkage_name_of(point.function)),
        point.kind == DwarfPoint::Kind::entry};
    DwarfTypes types;
    std::vector<ProbedVariable> variables;
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
      add_variables(*scope, point, types, variables);
      if (scope->addr == owner.addr) break;
    }
    add_named_globals(definition, scopes.front(), point, types, variables);
    resolve_arguments(site, definition, variables, types);
    return site;
  }

  /// A copy of a function may lack variables of the original, or have them in another order.
  static void add_variables(Dwarf_Die scope, const DwarfPoint& point, DwarfTypes& types,
                            std::vector<ProbedVariable>& variables) {
    const std::size_t first = variables.size();
    const auto add = [&](Dwarf_Die die) {
      const bool parameter = tag_of(die) == DW_TAG_formal_parameter;
      const std::string name{text_of(die, DW_AT_name)};
      if ((!parameter && tag_of(die) != DW_TAG_variable) || name.empty()) return;
      const auto known =
          std::find_if(variables.begin() + static_cast<std::ptrdiff_t>(first), variables.end(),
                       [&](const ProbedVariable& at) { return at.name == name; });
      (known != variables.end() ? *known : variables.emplace_back()) = {
          name, parameter, types.of(die), DwarfLocation::of(die, point)};
    };
    if (Dwarf_Attribute link; ::dwarf_attr(&scope, DW_AT_abstract_origin, &link) != nullptr) {
      if (Dwarf_Die original; ::dwarf_formref_die(&link, &original) != nullptr)
        for_each_child(original, add);
    }
    for_each_child(scope, add);
  }

  /// Those of the site's own file that the definition asks for, if their name is not ambiguous.
  static void add_named_globals(const ProbeDefinition& definition, Dwarf_Die unit,
                                const DwarfPoint& point, DwarfTypes& types,
                                std::vector<ProbedVariable>& variables) {
    for (const ArgumentSpec& spec : definition.arguments) {
      const auto named = [&](const ProbedVariable& at) { return at.name == spec.variable; };
      if (spec.from_register || spec.variable.starts_with('$') ||
          std::any_of(variables.begin(), variables.end(), named))
        continue;
      std::vector<Dwarf_Die> found;
      for_each_descendant(unit, [&](Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
        const bool outside = ancestors.size() == 1 || tag_of(ancestors.back()) == DW_TAG_namespace;
        if (outside && tag_of(die) == DW_TAG_variable &&
            ::dwarf_hasattr(&die, DW_AT_location) != 0 && text_of(die, DW_AT_name) == spec.variable)
          found.push_back(die);
      });
      if (found.size() != 1) continue;
      variables.push_back(
          {spec.variable, false, types.of(found[0]), DwarfLocation::of(found[0], point)});
      if (definition.exec.find(".so") != std::string::npos &&
          ::dwarf_hasattr_integrate(found.data(), DW_AT_external) != 0)
        variables.back().pieces = {
            {Error{"the program may have its own copy of a library's global"}}};
    }
  }

  const DebugInfo* info_;
  ScopeIndex index_{*info_};
  ElfHandle elf_;
  std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> loaded_tables_;
  std::array<Dwarf_CFI*, 2> tables_;
  std::optional<std::uint64_t> slide_;
};

}  // namespace sideband::detail
