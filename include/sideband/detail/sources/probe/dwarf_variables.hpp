#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/sources/probe/dwarf_location.hpp"
#include "sideband/detail/sources/probe/dwarf_types.hpp"
#include "sideband/detail/sources/probe/function_pattern.hpp"

namespace sideband::detail {

inline Dwarf_Die declaration_of(Dwarf_Die die) {
  for (int step = 0; step < 8; ++step) {
    Dwarf_Attribute link;
    if (::dwarf_attr(&die, DW_AT_abstract_origin, &link) == nullptr &&
        ::dwarf_attr(&die, DW_AT_specification, &link) == nullptr)
      break;
    ::dwarf_formref_die(&link, &die);
  }
  return die;
}

inline std::string qualified_name(Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
  std::string name;
  for (const Dwarf_Die& scope : ancestors.subspan(1)) {
    if (const std::string_view part = text_of(scope, DW_AT_name); !part.empty())
      name.append(part).append("::");
  }
  name += text_of(die, DW_AT_name);
  return name.find('<') == std::string::npos ? name : plain_function_name(name);
}

/// The variables that the source could name at a point, the innermost first.
class DwarfVariables {
 public:
  /// `scopes` are the innermost function, inlined or not, and its blocks.
  DwarfVariables(std::span<const Dwarf_Die> scopes, const DwarfPoint& point) : point_{&point} {
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) add_scope(*scope);
  }

  /// Adds the global variable that `name` refers to inside `function`, unless a local variable or a
  /// member hides it.
  void add_global(const std::string& name, Dwarf_Die unit, std::string_view function,
                  bool in_library) {
    if (find_variable(found_, name) != nullptr || is_member_of_this(found_, name, types_)) return;
    auto global = find_global(name, unit, function);
    if (!global) return;
    found_.push_back({name, false, types_.of(*global), DwarfLocation::of(*global, *point_)});
    if (in_library && ::dwarf_hasattr_integrate(&*global, DW_AT_external) != 0)
      found_.back().pieces = {{Error{"the program may have its own copy of a library's global"}}};
  }

  void resolve(Site& site, const ProbeDefinition& definition) && {
    found_.insert(found_.end(), undeclared_.begin(), undeclared_.end());
    resolve_arguments(site, definition, found_, types_);
  }

 private:
  /// A copy of a function may lack variables of the original, or have them in another order.
  void add_scope(Dwarf_Die scope) {
    const auto add = [this, first = found_.size()](Dwarf_Die die) { add_variable(die, first); };
    if (Dwarf_Attribute link; ::dwarf_attr(&scope, DW_AT_abstract_origin, &link) != nullptr) {
      if (Dwarf_Die original; ::dwarf_formref_die(&link, &original) != nullptr)
        for_each_child(original, add);
    }
    for_each_child(scope, add);
  }

  /// The variables of the same scope start at index `first` of `found_`.
  void add_variable(Dwarf_Die die, std::size_t first) {
    const bool parameter = tag_of(die) == DW_TAG_formal_parameter;
    const std::string name{text_of(die, DW_AT_name)};
    if ((!parameter && tag_of(die) != DW_TAG_variable) || name.empty()) return;
    ProbedVariable variable{name, parameter, types_.of(die), DwarfLocation::of(die, *point_)};
    if (!parameter && point_->line &&
        number_of(die, DW_AT_decl_line).value_or(0) >= point_->line->number) {
      variable.pieces = {{Error{"it is not yet declared; probe a later line"}}};
      return undeclared_.push_back(std::move(variable));
    }
    const auto known =
        std::find_if(found_.begin() + static_cast<std::ptrdiff_t>(first), found_.end(),
                     [&](const ProbedVariable& at) { return at.name == name; });
    if (known == found_.end()) return found_.push_back(std::move(variable));
    *known = std::move(variable);
  }

  /// The global called `name` in the innermost namespace or class around `function` that has one.
  /// Empty if there is none, or if it is ambiguous.
  static std::optional<Dwarf_Die> find_global(const std::string& name, Dwarf_Die unit,
                                              std::string_view function) {
    std::map<const void*, std::size_t> nearness;  // By declaration.
    std::vector<Dwarf_Die> defined;
    for_each_descendant(unit, [&](Dwarf_Die die, std::span<const Dwarf_Die> ancestors) {
      if ((tag_of(die) != DW_TAG_variable && tag_of(die) != DW_TAG_member) ||
          text_of(die, DW_AT_name) != name)
        return;
      if (const std::string whole = qualified_name(die, ancestors);
          function.starts_with(whole.substr(0, whole.size() - name.size())))
        nearness[die.addr] = whole.size();
      const bool outside = ancestors.size() == 1 || tag_of(ancestors.back()) == DW_TAG_namespace;
      if (outside && ::dwarf_hasattr(&die, DW_AT_location) != 0) defined.push_back(die);
    });
    std::multimap<std::size_t, Dwarf_Die> visible;
    for (const Dwarf_Die& die : defined) {
      if (const auto near = nearness.find(declaration_of(die).addr); near != nearness.end())
        visible.emplace(near->second, die);
    }
    if (visible.empty() || visible.count(visible.rbegin()->first) != 1) return std::nullopt;
    return visible.rbegin()->second;
  }

  const DwarfPoint* point_;
  DwarfTypes types_;
  std::vector<ProbedVariable> found_;
  /// Declared after the probed line, so they hide no outer variable.
  std::vector<ProbedVariable> undeclared_;
};

}  // namespace sideband::detail
