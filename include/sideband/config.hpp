#pragma once

/// `sideband::Config`: the agent's settings, one field for each `SIDEBAND_*` variable.
///
///     sideband::Config config = sideband::Config::from_env();
///     config.service = "checkout";
///
/// The fields are listed in detail/config/settings.hpp and docs/configuration.md.

#include "sideband/detail/config/settings.hpp"

// The compiled library has this definition, and whoever links it defines SIDEBAND_COMPILED.
#if !defined(SIDEBAND_COMPILED) || defined(SIDEBAND_BUILDING_LIBRARY)

#include "sideband/detail/config/environment.hpp"

#ifdef SIDEBAND_BUILDING_LIBRARY
#define SIDEBAND_DEFINITION [[gnu::visibility("default")]]
#else
#define SIDEBAND_DEFINITION inline
#endif

// NOLINTBEGIN(misc-definitions-in-headers): they are inline except in one file of the library.
namespace sideband::inline v0_3_0 {

SIDEBAND_DEFINITION Config Config::from_env_impl(detail::StandardLibraryTag /*tag*/) {
  return detail::read_own_environment();
}

}  // namespace sideband::inline v0_3_0
// NOLINTEND(misc-definitions-in-headers)

#undef SIDEBAND_DEFINITION
#endif
