#pragma once

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/config/standard_variables.hpp"
#include "sideband/detail/config/suggest.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/config/variables.hpp"

namespace sideband::detail {

inline void read_variable(Config& config, std::string_view name, std::string_view value) {
  for (const Variable& variable : kVariables) {
    if (variable.name != name) continue;
    if (!variable.read(config, value) || !variable.valid(config)) {
      reject(config, name, variable.shown(value), variable.allowed);
    }
    return;
  }
  std::vector<std::string_view> known;
  known.reserve(kVariables.size());
  for (const Variable& variable : kVariables) known.push_back(variable.name);
  config.warnings.push_back(concat(excerpt(name), " is not a setting", did_you_mean(name, known)));
}

/// Reads a null-terminated array of `NAME=value`.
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

/// False in a process that gained privilege at `exec`. Otherwise, whoever ran it could choose where
/// it writes with that privilege.
inline bool environment_is_trusted() noexcept { return ::getauxval(AT_SECURE) == 0; }

inline Config read_own_environment() {
  return read_environment(::environ, environment_is_trusted());
}

}  // namespace sideband::detail
