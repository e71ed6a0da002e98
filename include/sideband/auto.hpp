#pragma once

/// Starts the agent before `main` if `SIDEBAND_DIR`, `SIDEBAND_URL` or `SIDEBAND_LISTEN` is set,
/// and delivers the last batch at exit. Without those it creates no thread, descriptor or handler.
///
/// It is harmless in several translation units and libraries. Without the compiled library, give it
/// a source file of its own: it is slow to compile, and includes the headers of libbpf and libdw.

#include "sideband/agent.hpp"

namespace sideband::detail {

/// Constructed before the application's own statics and destroyed after them, which puts their
/// constructors and destructors in the profile.
[[gnu::visibility("hidden"), gnu::init_priority(101)]] inline const AutomaticAgent kAutomaticAgent;

}  // namespace sideband::detail
