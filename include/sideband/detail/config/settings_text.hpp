#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/config/environment.hpp"

// Settings as the C API takes them: the text of an environment file.

namespace sideband::detail {

using VariableValues = std::map<std::string, std::string, std::less<>>;

/// The proxies' variables have two spellings, and a line replaces both.
inline std::string canonical_variable(std::string_view name) {
  return is_proxy_variable(name) ? lowercase(name) : std::string{name};
}

/// Lines of `NAME=value`, with empty lines and `#` comments between them. The last line for a name
/// wins, except that those for `SIDEBAND_PROBES` add up. An error repeats nothing of its line,
/// which may be a secret.
inline Result<VariableValues> parse_settings_text(std::string_view text) {
  constexpr std::size_t kMaxBytes = std::size_t{128} << 10U;
  if (text.size() > kMaxBytes) return Error{"the settings are longer than 128 KiB", EINVAL};
  VariableValues values;
  text = without_byte_order_mark(text);
  for (std::size_t number = 1; !text.empty(); ++number) {
    std::string_view line = trim(take_until(text, '\n'));
    const auto wrong = [&](std::string_view cause) {
      return Error{concat("line ", std::to_string(number), " of the settings ", cause), EINVAL};
    };
    if (line.find('\r') != std::string_view::npos) return wrong("ends in CR alone; use LF or CRLF");
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with("export ")) line.remove_prefix(7);
    const bool has_value = line.find('=') != std::string_view::npos;
    const std::string_view name = trim(take_until(line, '='));
    if (!has_value || !(name.starts_with("SIDEBAND_") || is_standard_variable(name)))
      return wrong("is not SIDEBAND_NAME=value, such as SIDEBAND_DIR=profiles");
    line = without_comment(line);
    if (name != "SIDEBAND_PROBES" && line.find("SIDEBAND_") != std::string_view::npos)
      return wrong("has several variables; give each a line of its own");
    std::string& value = values[canonical_variable(name)];
    if (name != "SIDEBAND_PROBES") value.clear();
    value += concat(value.empty() ? "" : "\n", unquote(line));
  }
  return values;
}

/// The settings of `text`, and of the `environment`'s variables that it does not name.
inline Config read_settings_text(std::string_view text, const char* const* environment) {
  const auto values = parse_settings_text(text);
  if (!values) return {.error = values.error().message};
  std::vector<std::string> lines;
  std::vector<const char*> entries;
  lines.reserve(values->size());
  for (const auto& [name, value] : *values)
    entries.push_back(lines.emplace_back(concat(name, "=", value)).c_str());
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    std::string_view entry{*environment};
    if (!values->contains(canonical_variable(take_until(entry, '='))))
      entries.push_back(*environment);
  }
  entries.push_back(nullptr);
  return read_environment(entries.data(), /*trusted=*/true);
}

}  // namespace sideband::detail
