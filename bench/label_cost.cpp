// Prints what a label's scope costs, beside a call of clock_gettime in the same run. Run it with
// and without the preloaded agent.

#include <sideband/labels.hpp>

#include <array>
#include <cstddef>
#include <cstdio>
#include <string>

#include "rounds.hpp"

int main() {
  constexpr int kCalls = 200'000;
  const std::array<std::string, 2> routes{"/checkout", "/search"};
  const auto read_clock = [] {
    timespec time{};
    for (int call = 0; call < kCalls; ++call) ::clock_gettime(CLOCK_MONOTONIC, &time);
  };
  const auto label = [&] {
    for (std::size_t call = 0; call < kCalls; ++call) {
      const sideband::Label route{"route", routes[call % 2]};
      asm volatile("" ::: "memory");
    }
  };
  const auto [clock, scope] = bench::median_seconds(101, read_clock, label);
  std::printf("a label %.1f ns, clock_gettime %.1f ns: %.2f times\n", scope / kCalls * 1e9,
              clock / kCalls * 1e9, scope / clock);
}
