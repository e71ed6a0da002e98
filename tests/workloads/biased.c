// Half a second in a loop whose branch nearly always goes one way, which only a profile can tell.

#include <stdint.h>
#include <time.h>

static volatile uint64_t sink;

static inline __attribute__((always_inline)) uint64_t mix(uint64_t value) {
  return value * value + (value >> 7U);  // hot line
}

__attribute__((noinline)) void rare(uint64_t value) { sink = value; }

__attribute__((noinline)) uint64_t biased_loop(uint64_t value) {
#pragma clang loop unroll(disable)
  for (int round = 0; round < 100000; ++round) {
    if (sink != 1) {
      value = mix(value);
    } else {
      rare(value);
    }
  }
  return value;
}

int main(void) {
  uint64_t value = 3;
  while (clock() < CLOCKS_PER_SEC / 2) value = biased_loop(value);
  return value == 1;
}
