// tasks CASE SECONDS: a service whose work a sampler easily misses. It fails if a wait of its own
// is interrupted.

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

#include "burn.hpp"

namespace workload {

WORKLOAD_FUNCTION void steady(double seconds) { burn(seconds); }
WORKLOAD_FUNCTION void task(double seconds) { burn(seconds); }

/// Nearly all of its time is in the kernel.
WORKLOAD_FUNCTION void reading(double seconds) {
  const int zeros = ::open("/dev/zero", O_RDONLY);
  std::vector<char> buffer(std::size_t{4} << 20U);
  repeat_for(seconds, [&] {
    if (::read(zeros, buffer.data(), buffer.size()) < 0) std::abort();
  });
}

/// Half of the work is in threads of 2 ms.
void short_threads(double seconds) {
  steady(seconds / 2);
  for (int left = static_cast<int>(seconds * 250); left > 0; --left)
    std::thread{&task, 0.002}.join();
}

/// All of it is in children of 30 ms.
void short_children(double seconds) {
  for (long left = std::lround(seconds / 0.03); left > 0; --left) {
    const pid_t child = ::fork();
    if (child == 0) {
      task(0.03);
      ::_exit(0);
    }
    ::waitpid(child, nullptr, 0);
  }
}

void system_calls(double seconds) {
  steady(seconds / 2);
  reading(seconds / 2);
  keep_frame();
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const std::string_view name = arguments[1];
  const double seconds = std::strtod(arguments[2], nullptr);
  std::atomic<bool> done{false};
  int interruptions = 0;
  std::thread sleeper{[&] {
    while (!done) interruptions += ::poll(nullptr, 0, 50) != 0 ? 1 : 0;
  }};
  if (name == "threads") workload::short_threads(seconds);
  if (name == "children") workload::short_children(seconds);
  if (name == "calls") workload::system_calls(seconds);
  done = true;
  sleeper.join();
  return interruptions == 0 ? 0 : 1;
}
