// hook_cost malloc|lock THREADS [PAIRS]: prints the nanoseconds of CPU time that the whole process
// takes for a pair of calls. It is meant to be run with and without a preloaded profiler.

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr long kPairs = 24'000'000;

double process_nanos() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return 1e9 * static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec);
}

void allocate(long pairs) {
  for (long pair = 0; pair < pairs; ++pair) {
    void* block = std::malloc(static_cast<std::size_t>(16 + pair % 16 * 16));
    asm volatile("" : "+r"(block));
    std::free(block);
  }
}

void lock(long pairs) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  for (long pair = 0; pair < pairs; ++pair) {
    ::pthread_mutex_lock(&mutex);
    ::pthread_mutex_unlock(&mutex);
  }
}

double measure(void (*work)(long), long pairs, long count) {
  const double start = process_nanos();
  {
    std::vector<std::jthread> threads(static_cast<std::size_t>(count));
    for (std::jthread& thread : threads) thread = std::jthread{work, pairs / count};
  }
  return (process_nanos() - start) / static_cast<double>(pairs);
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return 2;
  const auto work = std::string_view{arguments[1]} == "lock" ? &lock : &allocate;
  const long threads = std::strtol(arguments[2], nullptr, 10);
  const long pairs = count > 3 ? std::strtol(arguments[3], nullptr, 10) : kPairs;
  measure(work, pairs / 2, threads);
  std::printf("%f\n", measure(work, pairs, threads));
}
