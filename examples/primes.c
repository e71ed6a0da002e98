/* A C program that profiles itself, and labels its work.
 *
 *   cc primes.c $(pkg-config --cflags --libs sideband-compiled) -o primes
 *   SIDEBAND_DIR=profiles ./primes && sideband report --by range profiles */

#include <sideband/sideband.h>
#include <stdio.h>

static __attribute__((noinline)) unsigned count_primes(unsigned from, unsigned to) {
  unsigned found = 0;
  for (unsigned number = from; number < to; ++number) {
    unsigned divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    if (divisor * divisor > number) ++found;
  }
  return found;
}

static void count_range(const char* name, unsigned from, unsigned to) {
  const sideband_label label = sideband_label_push("range", name);
  printf("%s: %u primes\n", name, count_primes(from, to));
  sideband_label_pop(label);
}

int main(void) {
  /* The environment says where profiles go. These settings are added to it. */
  char error[256];
  if (sideband_start("SIDEBAND_SERVICE=primes\nSIDEBAND_HZ=499", error, sizeof error) != 0)
    (void)fprintf(stderr, "no profiling: %s\n", error);

  count_range("low", 2, 1000000);
  count_range("high", 1000000, 3000000);

  sideband_health health;
  if (sideband_flush(NULL, 0) == 0 && sideband_get_health(&health, sizeof health) == 0)
    printf("%llu samples\n", (unsigned long long)health.samples);
  sideband_stop();
  return 0;
}
