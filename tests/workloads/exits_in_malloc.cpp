// Calls `exit` while malloc holds its lock, as a signal handler can.

#include <malloc.h>

#include <cstdio>
#include <cstdlib>

#include "burn.hpp"

namespace workload {

WORKLOAD_FUNCTION void before_exit() { burn(0.2); }

}  // namespace workload

int main() {
  workload::before_exit();
  cookie_io_functions_t calls{};
  calls.write = [](void* /*cookie*/, const char* /*bytes*/, std::size_t size) {
    static bool exiting = false;
    if (exiting) return static_cast<ssize_t>(size);
    exiting = true;
    std::exit(42);
  };
  stderr = ::fopencookie(nullptr, "w", calls);
  if (stderr == nullptr || std::setvbuf(stderr, nullptr, _IONBF, 0) != 0) return 1;
  ::malloc_stats();  // It prints with the lock.
}
