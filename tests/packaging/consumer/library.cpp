#include <sideband/auto.hpp>

/// What this library's own copy of the code says to starting an agent.
extern "C" [[gnu::visibility("default")]] bool library_can_start(const char* dir) {
  return sideband::Agent::start({.dir = dir, .cache_dir = ""}).has_value();
}
