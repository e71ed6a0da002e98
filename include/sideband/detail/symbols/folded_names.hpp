#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/elf/symbol_table.hpp"
#include "sideband/detail/symbols/symbol_source.hpp"

namespace sideband::detail {

/// Whether two names in C look like those of one function, as `write` and `__libc_write` do.
inline bool are_spellings_of_one_name(std::string_view left, std::string_view right) {
  // A longer name that only adds a word at its end is another function's, unless it is an internal
  // one.
  const auto is_within = [](std::string_view plain, std::string_view other) {
    const bool is_internal = other.starts_with('_') || other.find('.') != std::string_view::npos;
    if (!is_internal)
      return other == concat(plain, "64") || other == concat("tc_", plain) ||
             other == concat("je_", plain) || other == concat("mi_", plain) ||
             (other.size() == plain.size() + 1 && other.ends_with(plain));
    const std::vector<std::string_view> words = split(plain, '_');
    return std::all_of(words.begin(), words.end(), [&](std::string_view word) {
      return other.find(word) != std::string_view::npos;
    });
  };
  // The C library gives its inner functions several names on purpose.
  return (left.starts_with("__") && right.starts_with("__")) || is_within(left, right) ||
         is_within(right, left);
}

/// The name of the code that has these symbols. A linker may fold functions with the same code into
/// one, and nothing tells which of them was called. The name then lists them.
inline FunctionName name_of_aliases(const std::vector<SymbolTable::Alias>& aliases) {
  constexpr std::size_t kMaxListed = 4;
  if (aliases.empty()) return {};
  const SymbolTable::Alias& first = aliases.front();
  const std::string name = demangle(first.name);
  std::set<std::string> folded;
  for (const SymbolTable::Alias& other : std::span{aliases}.subspan(1)) {
    const std::string its_name = demangle(other.name);
    const bool is_plain =
        name == without_build_marks(first.name) && its_name == without_build_marks(other.name);
    if (!other.is_function || source_name(its_name) == source_name(name) ||
        (is_plain &&
         (first.is_weak || other.is_weak || are_spellings_of_one_name(first.name, other.name))))
      continue;
    folded.insert({brief_name(source_name(name)), brief_name(source_name(its_name))});
  }
  if (folded.empty()) return {name, first.name};
  std::string list;
  std::size_t listed = 0;
  for (const std::string& one : folded) {
    if (++listed <= kMaxListed) list += concat(list.empty() ? "" : " | ", one.substr(0, 1000));
  }
  return {concat(kFoldedMark, list, listed > kMaxListed ? " | ..." : ""), first.name,
          /*is_one_of_several=*/listed > 1};
}

}  // namespace sideband::detail
