#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "sideband/base/foreign_variables.hpp"
#include "sideband/base/settings.hpp"
#include "sideband/base/values.hpp"
#include "sideband/base/variables.hpp"

namespace sideband::detail {

inline std::string_view nearest_variable(std::string_view name) {
  const std::string typed = lowercase(excerpt(name));
  std::string_view nearest;
  std::size_t best = SIZE_MAX;
  const auto consider = [&](std::string_view known) {
    const std::string lower = lowercase(known);
    // A longer spelling of a known name, like DIRECTORY for DIR, is near however long it is.
    const std::size_t distance = typed.starts_with(lower) ? 2 : edit_distance(typed, lower);
    if (distance >= best) return;
    best = distance;
    nearest = known;
  };
  for (const Variable& variable : kVariables) consider(variable.name);
  return nearest;
}

inline void read_variable(Config& config, std::string_view name, std::string_view value) {
  for (const Variable& variable : kVariables) {
    if (variable.name != name) continue;
    if (!variable.read(config, value) || !variable.valid(config)) {
      reject(config, name, variable.shown(value), variable.allowed);
    }
    return;
  }
  config.warnings.push_back(
      concat(excerpt(name), " is not a setting; did you mean ", nearest_variable(name), "?"));
}

/// Reads a null-terminated array of `NAME=value`. A process that gained privilege at `exec` does
/// not trust it: whoever ran it could choose where it writes.
inline Config read_environment(const char* const* entries, bool trusted) {
  const Environment environment{entries};
  Config config;
  for (; entries != nullptr && *entries != nullptr; ++entries) {
    std::string_view entry{*entries};
    if (!entry.starts_with("SIDEBAND_")) continue;
    const std::string_view name = trim(take_until(entry, '='));
    const std::string_view value = unquote(entry);
    if (!value.empty()) read_variable(config, name, value);
  }
  read_proxy_variables(config, environment);
  if (config.protocol == UploadProtocol::otlp) OtelVariables::read(config, environment);
  if (trusted) return config;

  Config ignored;
  if (config.enabled()) {
    ignored.error =
        "the SIDEBAND_* variables are not trusted in a setuid, setgid or file-capability program; "
        "start the agent from code, with a Config of its own";
  }
  return ignored;
}

}  // namespace sideband::detail
