// The agent as a library for LD_PRELOAD. It exports no symbol, so it replaces nothing of the
// host's.

#include "compiled_agent.hpp"

namespace {

using sideband::tool::CompiledAgent;

[[gnu::init_priority(101)]] const std::unique_ptr<CompiledAgent> kAgent =
    CompiledAgent::start_from_environment();

}  // namespace
