#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include "sideband/detail/elf/rust_names.hpp"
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

/// A symbol without the suffixes by which a compiler only keeps local names apart. They change with
/// each build.
inline std::string without_build_marks(std::string symbol) {
  for (const std::string_view mark : {".llvm.", ".__uniq.", ".lto_priv."}) {
    for (std::size_t at = 0; (at = symbol.find(mark)) != std::string::npos;)
      symbol.erase(at, symbol.find('.', at + mark.size()) - at);
  }
  return symbol;
}

/// For C++ and Rust. Names longer than 4 KiB are cut, and those that could take megabytes stay
/// mangled.
inline std::string demangle(const std::string& linked) {
  constexpr std::size_t kMaxLength = 4096;
  constexpr std::size_t kMaxDepth = 14;
  const std::string symbol = without_build_marks(linked);
  std::string rust = RustDemangler::demangle(symbol, kMaxLength);
  if (rust.empty())
    rust = demangle_legacy_rust(
        std::string_view{linked}.substr(0, linked.find("E.", linked.rfind("17h")) + 1));
  if (rust.empty()) rust = demangle_legacy_rust(linked);
  if (!rust.empty()) return rust.substr(0, kMaxLength);
  if (!symbol.starts_with("_Z") || back_reference_depth(symbol) > kMaxDepth)
    return symbol.substr(0, kMaxLength);
  const std::unique_ptr<char, void (*)(void*)> text{
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), &std::free};
  return std::string{(text ? std::string_view{text.get()} : symbol).substr(0, kMaxLength)};
}

/// Begins the name of code that several functions share. Their brief names follow, between bars.
inline constexpr std::string_view kFoldedMark = "[folded] ";

/// A demangled name that is the same for all parts and copies that a compiler makes of a function.
inline std::string source_name(const std::string& name) {
  constexpr std::size_t kRustHash = 19;  // Release 0.2.0 recorded it.
  std::string_view stem = std::string_view{name}.substr(0, name.find(" [clone ."));
  if (stem.size() > kRustHash && stem.substr(stem.size() - kRustHash).starts_with("::h") &&
      parse_unsigned(stem.substr(stem.size() - 16), 16))
    stem.remove_suffix(kRustHash);
  // In Go's and Java's names, a dot is followed by other words.
  std::string_view suffixes = stem;
  const std::string_view plain = take_until(suffixes, '.');
  for (const std::string_view word : split(suffixes, '.')) {
    constexpr std::string_view kWords =
        " cold part isra constprop specialized localalias llvm __uniq lto_priv ";
    if (!parse_unsigned(word) && kWords.find(concat(" ", word, " ")) == std::string_view::npos)
      return std::string{stem};
  }
  if (stem.ends_with(".part")) return std::string{stem};  // The compiler's has a number.
  return std::string{plain.find_first_of(" :") == std::string_view::npos ? plain : stem};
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

/// Neither `[no stack]` nor Rust's `<T as Trait>::f` has a return type to lose. Nor has a method in
/// Go, or a script's function with its path.
inline bool looks_like_cpp(std::string_view name) noexcept {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return !name.starts_with('<') && !name.starts_with(kFoldedMark) && !name.starts_with("py::") &&
         (has("(") || has("<")) && !has(".(") && (!has("/") || has("operator/"));
}

/// A demangled name without its return type, ABI tags, parameters and template arguments.
inline std::string brief_name(std::string_view name) {
  if (!looks_like_cpp(name)) return std::string{name};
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
