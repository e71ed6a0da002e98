// A library whose hot function is local and named by PLUGIN_WORK, so that builds can be told apart.

#include "burn.hpp"

namespace {

WORKLOAD_FUNCTION void PLUGIN_WORK(double seconds) { workload::burn(seconds); }

}  // namespace

extern "C" void plugin_run(double seconds) {
  PLUGIN_WORK(seconds);
  workload::keep_frame();
}

extern "C" void plugin_nothing() {}

/// Linkers leave symbol names out of a build id, so the code itself must differ.
extern "C" int plugin_number() { return PLUGIN_NUMBER; }
