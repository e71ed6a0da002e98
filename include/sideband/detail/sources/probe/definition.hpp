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

#include "sideband/detail/bpf/registers.hpp"
#include "sideband/detail/config/suggest.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/os/file.hpp"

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

inline constexpr std::size_t kMaxProbeArguments = 12;

}  // namespace sideband::detail
