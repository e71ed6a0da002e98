// A library that is loaded late, and keeps what it allocates.

#include <cstdlib>

#include "burn.hpp"

extern "C" WORKLOAD_FUNCTION void plugin_allocates(std::size_t size, int count) {
  for (int round = 0; round < count; ++round) asm volatile("" : : "r"(std::malloc(size)));
}
