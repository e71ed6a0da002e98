#pragma once

/// Starts the agent before `main` if `SIDEBAND_DIR` or `SIDEBAND_URL` is set, and delivers the last
/// batch at exit. Without either it creates no thread, descriptor or handler.
///
/// It is harmless in several translation units and libraries, but is best given a source file of
/// its own: it takes a while to compile, and brings in the headers of libbpf and libdw.

#include <optional>

#include "sideband/agent.hpp"

namespace sideband::detail {

/// Constructed before the host's own statics and so destroyed after them, which puts both in the
/// profile.
struct AutomaticAgent {
  std::optional<Agent> agent = start_from_environment();
};

[[gnu::visibility("hidden"), gnu::init_priority(101)]] inline const AutomaticAgent kAutomaticAgent;

}  // namespace sideband::detail
