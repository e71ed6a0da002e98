// For LD_PRELOAD, in an emulated guest: a program's start and exit wait for the agent's threads to
// go idle, since opening modules and naming frames take longer there than rings and an exit allow.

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
[[gnu::constructor]] void arrange() {
  linger();
  static_cast<void>(std::atexit(&linger));
}

}  // namespace
