// It has labels, and gets its agent from the linker.

#include <ctime>
#include <sideband/labels.hpp>

int main() {
  const sideband::Label route{"route", "/linked"};
  while (std::clock() < CLOCKS_PER_SEC / 2) {
    for (int round = 0; round < 100'000; ++round) asm volatile("");
  }
}
