// Preloaded before the agent, it refuses libdw the blocks in which it keeps what it has read.

#include <dlfcn.h>

#include <cstddef>
#include <cstring>

extern "C" void* libc_malloc(std::size_t size) __asm__("__libc_malloc");

extern "C" void* malloc(std::size_t size) noexcept {
  Dl_info caller{};
  const bool refused = size >= 4000 && ::dladdr(__builtin_return_address(0), &caller) != 0 &&
                       std::strstr(caller.dli_fname, "libdw") != nullptr;
  return refused ? nullptr : libc_malloc(size);
}
