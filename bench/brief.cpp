// brief MILLIS: prints the monotonic clock's nanoseconds as main begins, and then works for so much
// CPU time, a part of it in the C library and the kernel.

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <sstream>

namespace {

long thread_millis() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

}  // namespace

int main(int /*count*/, char** arguments) {
  std::cout << std::chrono::steady_clock::now().time_since_epoch().count() << '\n';
  for (const long end = thread_millis() + std::strtol(arguments[1], nullptr, 10);
       thread_millis() < end;) {
    std::ostringstream text;
    for (int number = 0; number < 100; ++number) text << number * 0.37 << ::getppid();
  }
}
