#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// One part of a path, in Rust's first mangling.
inline std::string unescape_legacy_rust(std::string_view part) {
  const auto unescape = [](std::string_view code) {
    constexpr std::string_view kCodes = "SP@ BP* RF& LT< GT> LP( RP) C,";
    for (const std::string_view known : split(kCodes, ' ')) {
      if (known.substr(0, known.size() - 1) == code) return std::string(1, known.back());
    }
    const auto point = code.starts_with('u') ? parse_unsigned(code.substr(1), 16) : std::nullopt;
    return point && *point < 0x110000 ? utf8_of(static_cast<std::uint32_t>(*point))
                                      : concat("$", code, "$");
  };
  std::string name;
  if (part.starts_with("_$")) part.remove_prefix(1);
  while (!part.empty()) {
    const bool is_separator = part.starts_with("..");
    const char letter = part.front();
    part.remove_prefix(is_separator ? 2 : 1);
    name += letter == '$' ? unescape(take_until(part, '$'))
                          : std::string(is_separator ? 2 : 1, is_separator ? ':' : letter);
  }
  return name;
}

/// Rust's first mangling looks like C++'s, but ends in a hash. The result has no hash, and is empty
/// for any other symbol.
inline std::string demangle_legacy_rust(std::string_view symbol) {
  constexpr std::size_t kHashLength = 20;  // 17h, sixteen digits, and E.
  if (!symbol.starts_with("_ZN") || symbol.size() <= 3 + kHashLength || !symbol.ends_with('E'))
    return {};
  const std::string_view hash = symbol.substr(symbol.size() - kHashLength, kHashLength - 1);
  if (!hash.starts_with("17h") || !parse_unsigned(hash.substr(3), 16)) return {};

  std::string name;
  for (std::string_view rest = symbol.substr(3, symbol.size() - 3 - kHashLength); !rest.empty();) {
    const std::size_t digits = std::min(rest.find_first_not_of("0123456789"), rest.size());
    const auto length = parse_unsigned(rest.substr(0, digits));
    if (!length || *length > rest.size() - digits) return {};
    const std::string_view part = rest.substr(digits, *length);
    rest.remove_prefix(digits + part.size());
    if (!name.empty()) name += "::";
    name += unescape_legacy_rust(part);
  }
  return name;
}

// NOLINTBEGIN(misc-no-recursion): the grammar is recursive, and `Level` bounds the depth.

/// Rust's second mangling, "v0". Like the compiler's own backtraces, it leaves out the hashes of
/// crates.
class RustDemangler {
 public:
  /// Empty unless `symbol` is such a name. A long one is cut soon after `max_length`.
  static std::string demangle(std::string_view symbol, std::size_t max_length) {
    if (!symbol.starts_with("_R")) return {};
    RustDemangler parser{symbol.substr(2), max_length};
    parser.path(/*in_value=*/true);
    return parser.failed_ && parser.out_.size() < max_length ? "" : std::move(parser.out_);
  }

 private:
  /// Back references can make a short symbol deep, or slow to read.
  struct Level {
    explicit Level(RustDemangler& parser) noexcept : owner{&parser} {
      if (++owner->depth_ > 100 || ++owner->steps_ > 20'000) owner->failed_ = true;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --owner->depth_; }
    RustDemangler* owner;
  };

  RustDemangler(std::string_view text, std::size_t max_length) noexcept
      : text_{text}, max_length_{max_length} {}

  /// 0 at the end, and after a failure.
  char next() noexcept {
    failed_ = failed_ || at_ >= text_.size();
    return failed_ ? '\0' : text_[at_++];
  }

  bool skip(char letter) noexcept {
    const bool found = !failed_ && at_ < text_.size() && text_[at_] == letter;
    at_ += found ? 1 : 0;
    return found;
  }

  void print(std::string_view text) {
    if (!muted_ && !failed_) out_ += text;
    failed_ = failed_ || out_.size() >= max_length_;
  }

  std::uint64_t base_62() noexcept {
    constexpr std::string_view kDigits =
        "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    if (skip('_')) return 0;
    std::uint64_t value = 0;
    while (!failed_ && !skip('_')) {
      const std::size_t digit = kDigits.find(next());
      failed_ = digit == std::string_view::npos;
      value = value * 62 + digit;
    }
    return value + 1;
  }

  std::uint64_t tagged_number(char tag) noexcept { return skip(tag) ? base_62() + 1 : 0; }

  /// One that is not ASCII stays in Punycode.
  std::string identifier() {
    const bool encoded = skip('u');
    const std::string_view rest = text_.substr(at_);
    const std::size_t digits =
        rest.starts_with('0') ? 1 : std::min(rest.find_first_not_of("0123456789"), rest.size());
    const auto length = parse_unsigned(rest.substr(0, digits));
    at_ += digits;
    skip('_');
    failed_ = failed_ || !length || *length > text_.size() - at_;
    if (failed_) return {};
    const std::string_view name = text_.substr(at_, length.value_or(0));
    at_ += name.size();
    return encoded ? concat("punycode{", name, "}") : std::string{name};
  }

  template <class Parse>
  void back_reference(Parse parse) {
    const std::size_t here = at_ - 1;
    const std::uint64_t target = base_62();
    failed_ = failed_ || target >= here;
    if (failed_ || muted_) return;
    const std::size_t after = std::exchange(at_, target);
    parse();
    at_ = after;
  }

  /// Returns how many items come before the `E`.
  template <class Parse>
  std::size_t list(std::string_view separator, Parse parse) {
    std::size_t count = 0;
    for (; !failed_ && !skip('E'); ++count) {
      print(count != 0 ? separator : "");
      parse();
    }
    return count;
  }

  void path(bool in_value) {
    if (open_path(in_value)) print(">");
  }

  /// Returns whether it has left a list of generic arguments open.
  bool open_path(bool in_value) {
    const Level level{*this};
    bool is_open = false;
    switch (const char tag = next()) {
      case 'C':
        tagged_number('s');
        print(identifier());
        break;
      case 'N': nested_path(in_value); break;
      case 'M':
      case 'X':
      case 'Y': implementation(tag); break;
      case 'I':
        path(in_value);
        print(in_value ? "::<" : "<");
        list(", ", [&] { generic_argument(); });
        return true;
      case 'B': back_reference([&] { is_open = open_path(in_value); }); break;
      default: failed_ = true;
    }
    return is_open;
  }

  void nested_path(bool in_value) {
    const char space = next();
    path(in_value);
    const std::uint64_t number = tagged_number('s');
    const std::string name = identifier();
    if (space < 'A' || space > 'Z') return print(name.empty() ? "" : "::" + name);
    const std::string other = space == 'S' ? "shim" : std::string(1, space);
    print(concat("::{", space == 'C' ? "closure" : other, name.empty() ? "" : ":", name, "#",
                 std::to_string(number), "}"));
  }

  void implementation(char tag) {
    if (tag != 'Y') {  // Where the `impl` stands is not shown.
      tagged_number('s');
      const bool was_muted = std::exchange(muted_, true);
      path(false);
      muted_ = was_muted;
    }
    print("<");
    type();
    if (tag != 'M') {
      print(" as ");
      path(false);
    }
    print(">");
  }

  void generic_argument() {
    if (skip('K')) return constant();
    if (!skip('L')) return type();
    base_62();
    print("'_");
  }

  void constant() {
    const Level level{*this};
    const char tag = next();
    if (tag == 'p') return print("_");
    if (tag == 'B') return back_reference([&] { constant(); });
    failed_ = failed_ || std::string_view{"abchijlmnostxy"}.find(tag) == std::string_view::npos;
    print(skip('n') ? "-" : "");
    std::string digits;
    while (!failed_ && !skip('_')) digits += next();
    const auto value = parse_unsigned(digits, 16);
    if (tag == 'b') return print(value == 1U ? "true" : "false");
    print(value ? std::to_string(*value) : "0x" + digits);
  }

  void type() {
    constexpr std::array<std::string_view, 26> kBasic{
        "i8",    "bool", "char", "f64", "str",  "f32",  "",    "u8", "isize",
        "usize", "",     "i32",  "u32", "i128", "u128", "_",   "",   "",
        "i16",   "u16",  "()",   "...", "",     "i64",  "u64", "!"};
    const Level level{*this};
    const char tag = next();
    if (tag >= 'a' && tag <= 'z') return print(kBasic[static_cast<std::size_t>(tag - 'a')]);
    switch (tag) {
      case 'R':
      case 'Q':
        tagged_number('L');
        print(tag == 'R' ? "&" : "&mut ");
        return type();
      case 'P':
      case 'O': print(tag == 'P' ? "*const " : "*mut "); return type();
      case 'A':
      case 'S':
        print("[");
        type();
        if (tag == 'A') {
          print("; ");
          constant();
        }
        return print("]");
      case 'T': print("("); return print(list(", ", [&] { type(); }) == 1 ? ",)" : ")");
      case 'F': return function_type();
      case 'D': return trait_object();
      case 'B': return back_reference([&] { type(); });
      case '\0': failed_ = true; return;
      default: --at_; return path(false);
    }
  }

  void function_type() {
    tagged_number('G');
    print(skip('U') ? "unsafe " : "");
    if (skip('K')) print(concat("extern \"", skip('C') ? "C" : identifier(), "\" "));
    print("fn(");
    list(", ", [&] { type(); });
    print(")");
    if (skip('u')) return;
    print(" -> ");
    type();
  }

  void trait_object() {
    tagged_number('G');
    print("dyn ");
    list(" + ", [&] {
      bool is_open = open_path(false);
      while (skip('p')) {
        print(concat(std::exchange(is_open, true) ? ", " : "<", identifier(), " = "));
        type();
      }
      print(is_open ? ">" : "");
    });
    tagged_number('L');
  }

  std::string_view text_;
  std::size_t max_length_;
  std::size_t at_ = 0;
  std::string out_;
  int depth_ = 0;
  int steps_ = 0;
  bool muted_ = false;
  bool failed_ = false;
};

// NOLINTEND(misc-no-recursion)

}  // namespace sideband::detail
