// A library with its own hidden copy of the labels header.

#include <sideband/labels.hpp>

#include "burn.hpp"

extern "C" [[gnu::visibility("default")]] void plugin_run() {
  const sideband::Label step{"step", "plugin"};
  workload::burn(0.05);
}
