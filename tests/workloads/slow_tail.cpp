// A service in which one request in a hundred sleeps 30 ms in `refresh_cache`. All sleep briefly in
// `ask_database`, at the same depth of the stack. It prints the microseconds that each span took.

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <sideband/labels.hpp>
#include <string>
#include <vector>

#include "burn.hpp"

namespace workload {

WORKLOAD_FUNCTION void ask_database() {
  ::usleep(50);
  keep_frame();
}

WORKLOAD_FUNCTION void refresh_cache() {
  ::usleep(30'000);
  keep_frame();
}

WORKLOAD_FUNCTION void serve(int number) {
  const sideband::Label route{"route", "/item"};
  const sideband::Label span{"span_id", std::to_string(number)};
  for (int query = 0; query < 4; ++query) ask_database();
  if (number % 100 == 50) refresh_cache();
  keep_frame();
}

}  // namespace workload

int main() {
  using Clock = std::chrono::steady_clock;
  std::vector<long> micros;
  for (int number = 0; number < 1500; ++number) {
    const Clock::time_point start = Clock::now();
    workload::serve(number);
    micros.push_back((Clock::now() - start) / std::chrono::microseconds{1});
  }
  for (const long length : micros) std::printf("%ld\n", length);
}
