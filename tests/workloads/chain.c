// chain [MILLIS]: main calls outer_call, which calls inner_loop. Tests build it in many ways.

#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

__attribute__((noinline)) static void inner_loop(long rounds) {
  for (long round = 0; round < rounds; ++round) sink = sink + (unsigned long)round;
}

#ifdef WITH_TWIN
__attribute__((noinline)) static void never_called(long rounds) {
  for (long round = 0; round < rounds; ++round) sink = sink + (unsigned long)round;
}
#endif

#ifdef IN_ASSEMBLY
void in_assembly(long rounds);
#endif

__attribute__((noinline)) void outer_call(long rounds) {
#ifdef WITH_TWIN
  if (sink == 7) never_called(rounds);
#endif
#ifdef IN_ASSEMBLY
  in_assembly(rounds);
  rounds = 0;
#endif
  inner_loop(rounds);
  sink = 0;
}

int main(int count, char** arguments) {
  const long millis = count > 1 ? strtol(arguments[1], NULL, 10) : 400;
  for (const clock_t end = clock() + millis * (CLOCKS_PER_SEC / 1000); clock() < end;)
    outer_call(500000L + count);
  return 0;
}
