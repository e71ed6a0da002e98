#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/os/text.hpp"

// Settings as people type them. Nothing here depends on the locale.

namespace sideband::detail {

/// Without the spaces, line ends and quotes that environment files leave around a value.
inline std::string_view unquote(std::string_view text) noexcept {
  text = trim(text);
  const bool quoted = text.size() >= 2 && (text.front() == '"' || text.front() == '\'') &&
                      text.find(text.front(), 1) == text.size() - 1;
  return quoted ? trim(text.substr(1, text.size() - 2)) : text;
}

/// `value` without a comment, which begins at a `#` that follows a space, outside quotes.
inline std::string_view without_comment(std::string_view value) noexcept {
  const std::size_t first = value.find_first_not_of(" \t");
  const bool quoted =
      first != std::string_view::npos && (value[first] == '"' || value[first] == '\'');
  const std::size_t from = quoted ? value.find(value[first], first + 1) : 0;
  return value.substr(0, std::min(value.find(" #", from), value.find("\t#", from)));
}

inline std::string lowercase(std::string_view text) {
  std::string lower{text};
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

/// Whether `word` is one of the space-separated `words`.
inline bool is_one_of(std::string_view word, std::string_view words) noexcept {
  while (!words.empty()) {
    if (take_until(words, ' ') == word) return true;
  }
  return false;
}

/// A choice in lowercase, with every way to say yes or no turned into "on" or "off".
inline std::string parse_word(std::string_view text) {
  std::string word = lowercase(text);
  if (is_one_of(word, "true yes y 1 enable enabled")) return "on";
  if (is_one_of(word, "false no n 0 none disable disabled")) return "off";
  return word;
}

struct Unit {
  std::string_view names;  ///< Space-separated, in lowercase.
  double factor;
};

/// Removes a number such as `12` or `1.5` from the start of `text`.
inline std::optional<double> take_number(std::string_view& text) noexcept {
  std::string_view fraction = text.substr(0, text.find_first_not_of("0123456789."));
  text.remove_prefix(fraction.size());
  const std::string_view whole = take_until(fraction, '.');
  const auto units = whole.empty() && !fraction.empty() ? 0 : parse_unsigned(whole);
  const auto digits = fraction.empty() ? 0 : parse_unsigned(fraction);
  if (!units || !digits) return std::nullopt;
  auto part = static_cast<double>(*digits);
  for (std::size_t place = 0; place < fraction.size(); ++place) part /= 10;
  return static_cast<double>(*units) + part;
}

/// A lone number times `bare_factor`, or a sum of numbers with units such as `1m 30s`.
inline std::optional<std::uint64_t> parse_quantity(std::string_view typed,
                                                   std::span<const Unit> units,
                                                   double bare_factor) {
  const std::string lower = lowercase(typed);
  std::string_view text = lower;
  double sum = 0;
  bool first = true;
  do {
    const auto number = take_number(text);
    const std::string_view rest = text.substr(0, text.find_first_of("0123456789."));
    text.remove_prefix(rest.size());
    const auto unit = std::find_if(units.begin(), units.end(), [&](const Unit& candidate) {
      return is_one_of(trim(rest), candidate.names);
    });
    const bool bare = first && text.empty() && trim(rest).empty();
    if (!number || (!bare && unit == units.end())) return std::nullopt;
    sum += *number * (bare ? bare_factor : unit->factor);
    first = false;
  } while (!text.empty());
  if (sum > 0x1p62) return std::nullopt;
  return static_cast<std::uint64_t>(sum * (1 + 0x1p-50));  // 0.29 s is 290 ms, not 289.
}

/// Bytes. `M` and `MiB` count in 1024s, `MB` in 1000s.
inline std::optional<std::uint64_t> parse_size(std::string_view text) {
  constexpr std::array<Unit, 9> kUnits{{{"b byte bytes", 1},
                                        {"k ki kib", 0x1p10},
                                        {"m mi mib", 0x1p20},
                                        {"g gi gib", 0x1p30},
                                        {"t ti tib", 0x1p40},
                                        {"kb", 1e3},
                                        {"mb", 1e6},
                                        {"gb", 1e9},
                                        {"tb", 1e12}}};
  return parse_quantity(text, kUnits, 1);
}

/// A lone number means seconds.
inline std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  constexpr std::array<Unit, 5> kUnits{{{"ms msec millisecond milliseconds", 1},
                                        {"s sec secs second seconds", 1e3},
                                        {"m min mins minute minutes", 6e4},
                                        {"h hr hour hours", 3.6e6},
                                        {"d day days", 8.64e7}}};
  const auto millis = parse_quantity(text, kUnits, 1e3);
  if (!millis) return std::nullopt;
  return std::chrono::milliseconds{static_cast<std::int64_t>(*millis)};
}

/// A whole number of hertz. `1.000` is refused, since some mean a thousand by it.
inline std::optional<std::uint32_t> parse_rate(std::string_view text) {
  constexpr std::array<Unit, 2> kUnits{{{"hz", 1}, {"k khz", 1e3}}};
  const auto rate = parse_quantity(text, kUnits, 1);
  if (!rate || *rate > UINT32_MAX || text.find('.') != std::string_view::npos) return std::nullopt;
  return static_cast<std::uint32_t>(*rate);
}

}  // namespace sideband::detail
