#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/base/values.hpp"
#include "sideband/bpf/registers.hpp"
#include "sideband/os/file.hpp"

namespace sideband::detail {

/// `->member`, `.member` or `[index]`.
struct Access {
  std::string member;  ///< Empty for an index.
  std::int64_t index = 0;
};

/// What follows an argument's colon.
struct Cast {
  enum class Form : std::uint8_t { declared, unsigned_number, signed_number, hex_number, string };

  Form form = Form::declared;
  unsigned bits = 64;
};

struct ArgumentSpec {
  static constexpr std::string_view kAllParameters = "$params";

  std::string key;  ///< Of its label: the alias, or else the expression.
  std::string variable = {};
  std::optional<RegisterNumber> from_register = {};
  std::vector<Access> path = {};
  Cast cast = {};
};

struct ProbeDefinition {
  std::string text;
  std::string folder;  ///< Relative paths start here.
  std::string exec = {};
  std::string module = {};
  std::string object = {};
  std::string handler = {};
  bool inlines = true;
  bool force = false;
  double budget = 0.02;  ///< Of a core.

  std::string name = {};      ///< Empty if the definitions are in the object's section names.
  std::string function = {};  ///< A name or a glob; empty for a line.
  std::string file = {};
  std::uint64_t line = 0;
  std::vector<ArgumentSpec> arguments = {};

  [[nodiscard]] std::string path_of(const std::string& path) const {
    return path.starts_with('/') ? path : concat(folder, path);
  }

  [[nodiscard]] bool names_variables() const noexcept {
    return std::any_of(arguments.begin(), arguments.end(),
                       [](const ArgumentSpec& at) { return !at.from_register; });
  }
};

inline constexpr std::size_t kMostProbeArguments = 12;

/// "; did you mean A or B?", or nothing if there are no candidates.
inline std::string suggest(std::string_view typed, const std::set<std::string>& known) {
  constexpr std::size_t kMostSuggested = 3;
  constexpr std::size_t kLongestCompared = 100;
  std::multimap<std::size_t, std::string_view> nearest;
  for (const std::string_view name : known) {
    // People leave out the namespace.
    const std::string_view compared =
        typed.find(':') == std::string_view::npos ? name.substr(name.rfind(':') + 1) : name;
    nearest.emplace(
        edit_distance(typed.substr(0, kLongestCompared), compared.substr(0, kLongestCompared)),
        name);
    if (nearest.size() > kMostSuggested) nearest.erase(std::prev(nearest.end()));
  }
  std::string text;
  for (const auto& [distance, name] : nearest) {
    if (distance <= nearest.begin()->first + 1)
      text += concat(text.empty() ? "; did you mean " : " or ", name);
  }
  return text.empty() ? text : text + "?";
}

}  // namespace sideband::detail
