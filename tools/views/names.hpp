#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "console.hpp"

namespace sideband::tool {

/// The length of the operator's name that starts `text`, such as `operator<<`; 0 if there is none.
inline std::size_t operator_length(std::string_view text) noexcept {
  constexpr std::string_view kWord = "operator";
  if (!text.starts_with(kWord)) return 0;
  text.remove_prefix(kWord.size());
  if (text.starts_with("()")) return kWord.size() + 2;
  // A space follows the word in `operator new`, and the symbol in `operator< <int>`.
  const std::size_t symbol = std::min(text.find_first_not_of("<>=-!+*/%&|^~[],"), text.size());
  return kWord.size() + symbol + (text.substr(symbol).starts_with(' ') ? 1 : 0);
}

/// A demangled name without its return type, ABI tags, parameters and template arguments.
inline std::string brief_name(std::string_view name) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  // Neither `[no stack]` nor Rust's `<T as Trait>::f` has a return type to lose.
  if (name.starts_with('<') || name.find_first_of("(<") == std::string_view::npos)
    return std::string{name};
  std::string brief;
  int depth = 0;
  bool after_parameters = false;
  while (!name.empty()) {
    if (name.starts_with("[abi:")) {
      take_until(name, ']');
      continue;
    }
    const std::size_t verbatim =
        name.starts_with(kAnonymous) ? kAnonymous.size() : operator_length(name);
    if (verbatim != 0) {
      if (depth == 0) brief += name.substr(0, verbatim);
      name.remove_prefix(verbatim);
      continue;
    }
    const char letter = name.front();
    name.remove_prefix(1);
    if (letter == '<' || letter == '(') {
      if (depth++ == 0 && letter == '<') brief += "<>";
    } else if ((letter == '>' || letter == ')') && depth > 0) {
      after_parameters = --depth == 0 && letter == ')' && !brief.empty();
    } else if (depth == 0 && letter == ' ' && !after_parameters) {
      brief.clear();  // That was the return type.
    } else if (depth == 0) {
      brief += letter;
    }
  }
  return brief;
}

}  // namespace sideband::tool
