#pragma once

#include <fnmatch.h>

#include <clocale>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>

#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/sources/probe/definition.hpp"

namespace sideband::detail {

/// A function's name as people write it: qualified, but without anonymous namespaces, template
/// arguments, parameters or the suffix of a compiler's clone.
inline std::string plain_function_name(std::string_view name) {
  std::string plain = brief_name(name);
  for (const std::string_view noise : {"(anonymous namespace)::", "<>", " const", " &&", " &"}) {
    for (std::size_t at = 0; (at = plain.find(noise, at)) != std::string::npos;)
      plain.erase(at, noise.size());
  }
  return plain;
}

inline std::string plain_symbol_name(std::string_view symbol) {
  return plain_function_name(demangle(std::string{symbol.substr(0, symbol.find_first_of(".@"))}));
}

/// Whether probing this symbol would count a call twice. That is so for a part that the compiler
/// split off a function, a thunk, and the deleting destructor.
inline bool is_split_part(std::string_view symbol) noexcept {
  return symbol.find(".cold") != std::string_view::npos ||
         symbol.find(".part.") != std::string_view::npos ||
         is_one_of(symbol.substr(0, 4), "_ZTh _ZTv _ZTc") ||
         (symbol.starts_with("_Z") && symbol.ends_with("D0Ev"));
}

/// A name or a glob. It may leave out the outer namespaces and classes, unless it starts with `::`.
class FunctionPattern {
 public:
  explicit FunctionPattern(const std::string& typed)
      : anchored_{typed.starts_with("::")}, pattern_{typed.substr(anchored_ ? 2 : 0)} {
    if (pattern_.starts_with("_Z")) pattern_ = plain_symbol_name(pattern_);
    if (pattern_.find_first_of("<(") != std::string::npos) pattern_ = plain_function_name(pattern_);
    is_glob_ = pattern_.find_first_of("*?[") != std::string::npos &&
               pattern_.find("operator") == std::string::npos;
  }

  [[nodiscard]] bool matches(const std::string& plain) const {
    for (std::size_t start = 0;; start += 2) {
      if (is_glob_ ? glob_matches(plain.c_str() + start)
                   : std::string_view{plain}.substr(start) == pattern_)
        return true;
      start = plain.find("::", start);
      if (anchored_ || start == std::string::npos) return false;
    }
  }

  /// The error for a pattern that matches none of `known`.
  [[nodiscard]] Error not_found(std::string_view where, const std::set<std::string>& known) const {
    return {concat(where, " has no function ", pattern_, did_you_mean(pattern_, known)), ENOENT};
  }

 private:
  /// In the application's locale, `fnmatch` may take a lock that a forked child could inherit.
  [[nodiscard]] bool glob_matches(const char* name) const noexcept {
    const locale_t before = ::uselocale(::newlocale(LC_ALL_MASK, "C", nullptr));
    const bool matches = ::fnmatch(pattern_.c_str(), name, FNM_NOESCAPE) == 0;
    ::uselocale(before);
    return matches;
  }

  bool anchored_;
  std::string pattern_;
  bool is_glob_ = false;
};

}  // namespace sideband::detail
