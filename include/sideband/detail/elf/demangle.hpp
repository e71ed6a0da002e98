#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// How deeply a mangled name's back references (`S3_`) can nest. Each level can double the
/// demangled name, and the demangler has no limit of its own. Clang's own symbols reach 10.
inline std::size_t back_reference_depth(std::string_view symbol) noexcept {
  std::size_t depth = 0;
  std::uint64_t newest = 0;
  for (take_until(symbol, 'S'); !symbol.empty(); take_until(symbol, 'S')) {
    const std::string_view id =
        symbol.substr(0, symbol.find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"));
    if (id.size() > 2 || !symbol.substr(id.size()).starts_with('_')) continue;
    const std::uint64_t number = parse_unsigned(id, 36).value_or(0);
    if (number > newest) ++depth;
    newest = std::max(newest, number);
  }
  return depth;
}

/// Names longer than 4 KiB are cut, and those that could take megabytes stay mangled.
inline std::string demangle(const std::string& symbol) {
  constexpr std::size_t kMaxLength = 4096;
  constexpr std::size_t kMaxDepth = 14;
  if (!symbol.starts_with("_Z") || back_reference_depth(symbol) > kMaxDepth)
    return symbol.substr(0, kMaxLength);
  const std::unique_ptr<char, void (*)(void*)> text{
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), &std::free};
  return std::string{(text ? std::string_view{text.get()} : symbol).substr(0, kMaxLength)};
}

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

/// The length of a prefix of `text` whose brackets and spaces are part of a name; 0 if there is
/// none.
inline std::size_t verbatim_length(std::string_view text) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  return text.starts_with(kAnonymous) ? kAnonymous.size() : operator_length(text);
}

/// A demangled name without its return type, ABI tags, parameters and template arguments.
inline std::string brief_name(std::string_view name) {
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
    if (const std::size_t verbatim = verbatim_length(name); verbatim != 0) {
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

}  // namespace sideband::detail
