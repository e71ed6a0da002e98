// Keeps one core busy, 30 frames deep, until it is killed or a minute has passed.

#include <chrono>
#include <cstdint>

#include "call_tree.hpp"

int main() {
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes{1};
  for (std::uint64_t path = 0; std::chrono::steady_clock::now() < end; ++path) {
    bench::descend<25>(path, [] {
      for (std::uint64_t value = 0, round = 0; round < 10'000; ++round) {
        value = value * value + round;
        asm volatile("" : "+r"(value));
      }
    });
  }
}
