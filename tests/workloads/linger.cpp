// For LD_PRELOAD, in an emulated guest: a program's exit first waits for the agent's other threads
// to go idle, since naming its frames takes longer there than an exit may wait.

#include <unistd.h>
#include <cstdlib>
#include <ctime>

namespace {

double process_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void linger() {
  for (double before = -1; process_seconds() - before > 0.2;) {
    before = process_seconds();
    ::usleep(600'000);
  }
}

// After the agent's own, so that it runs before that.
[[gnu::constructor]] void arrange() { static_cast<void>(std::atexit(&linger)); }

}  // namespace
