#include <ctime>
#include <sideband/auto.hpp>

void consumer_work() {
  while (std::clock() < CLOCKS_PER_SEC / 2) {
    for (int round = 0; round < 100'000; ++round) asm volatile("");
  }
}
