#pragma once

/// `sideband::Config`: the agent's settings, one field for each `SIDEBAND_*` variable.
///
///     sideband::Config config = sideband::Config::from_env();
///     config.service = "checkout";
///
/// The fields are listed in base/settings.hpp and docs/configuration.md.

#include <sys/auxv.h>
#include <unistd.h>

#include "sideband/base/environment.hpp"
#include "sideband/base/settings.hpp"

namespace sideband::inline v0_2_0 {

inline Config Config::from_env() {
  return detail::read_environment(::environ, /*trusted=*/::getauxval(AT_SECURE) == 0);
}

}  // namespace sideband::inline v0_2_0
