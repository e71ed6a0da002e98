#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/sources/probe/definition.hpp"

namespace sideband::detail {

/// Where something is when a probe is hit. A word is computed from a register and a constant, and
/// then replaced, for each of `loads`, by the word that it points to plus that offset.
struct Place {
  std::optional<RegisterNumber> base = {};
  std::uint64_t addend = 0;
  std::vector<std::uint64_t> loads = {};
  bool in_memory = false;  ///< The word is its address, and not its value.
  unsigned shift = 0;      ///< How many low bits come before it.

  void add(std::uint64_t offset) noexcept { (loads.empty() ? addend : loads.back()) += offset; }
  bool operator==(const Place&) const = default;
};

/// How an argument is fetched.
struct Fetch {
  Place place;
  unsigned bits = 64;
  bool is_signed = false;
  unsigned string_bytes = 0;  ///< If not 0, a string is copied from there, with its NUL.

  bool operator==(const Fetch&) const = default;
};

/// Longer strings are cut.
inline constexpr unsigned kProbeStringBytes = 96;

struct SiteArgument {
  enum class Notation : std::uint8_t { decimal, hex, floating };

  std::string key;
  /// The error says why it is unavailable. Its code is `ENOENT` if the definition is wrong for this
  /// site.
  Result<Fetch> fetch;
  Notation notation = Notation::decimal;
};

struct SiteVariable {
  std::string name;
  std::string type;
  std::string unavailable_reason;  ///< Why it cannot be read at the site; empty if it can.
};

/// One instruction that a definition matches.
struct Site {
  std::string function;
  std::uint64_t address = 0;  ///< At link time; in the kernel, at run time, or 0 if that is hidden.
  std::string inlined_in = {};
  bool at_entry = true;  ///< It is the first instruction of a function with a symbol.
  std::vector<SiteArgument> arguments = {};
  std::vector<SiteVariable> variables = {};
};

inline constexpr std::size_t kMaxSites = 128;

inline Error too_many_sites() {
  return {"it matches more than 128 sites; narrow it, or say inlines=no", E2BIG};
}

/// Such as `s16 at *(%rdi+8)+4`.
inline std::string describe(const Fetch& fetch, SiteArgument::Notation notation) {
  const auto offset = [](std::uint64_t value) {
    const auto number = static_cast<std::int64_t>(value);
    return number == 0 ? "" : concat(number > 0 ? "+" : "", std::to_string(number));
  };
  const Place& place = fetch.place;
  std::string text = place.base ? concat("%", saved(*place.base).name, offset(place.addend))
                                : concat("0x", hex(place.addend));
  for (const std::uint64_t next : place.loads) text = concat("*(", text, ")", offset(next));
  std::string_view kind = fetch.is_signed ? "s" : "u";
  if (notation != SiteArgument::Notation::decimal)
    kind = notation == SiteArgument::Notation::hex ? "x" : "f";
  return concat(fetch.string_bytes != 0 ? "string" : concat(kind, std::to_string(fetch.bits)),
                place.in_memory ? " at " : " = ", text,
                place.shift == 0 ? "" : concat(", from bit ", std::to_string(place.shift)));
}

}  // namespace sideband::detail
