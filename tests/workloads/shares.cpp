// shares SECONDS: spends that much CPU time, half in `sorting` (through libc), three tenths in
// `matching` (through libstdc++) and a fifth in `counting`. Then it prints its getrusage total.

#include <pthread.h>
#include <sys/resource.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <thread>

#include "burn.hpp"

namespace workload {

WORKLOAD_FUNCTION int compare(const void* left, const void* right) {
  return *static_cast<const int*>(left) - *static_cast<const int*>(right);
}

WORKLOAD_FUNCTION void sorting(double seconds) {
  repeat_for(seconds, [] {
    std::array<int, 4000> values{};
    for (std::size_t at = 0; at < values.size(); ++at)
      values[at] = static_cast<int>(at * 7919 % 4001);
    std::qsort(values.data(), values.size(), sizeof(int), &compare);
  });
}

WORKLOAD_FUNCTION void matching(double seconds) {
  repeat_for(seconds, [] {
    std::stringstream text;
    for (int number = 0; number < 300; ++number) text << number * 0.37 << ' ';
    for (double number = 0; text >> number;) keep_frame();
  });
}

WORKLOAD_FUNCTION void counting(double seconds) { burn(seconds); }

}  // namespace workload

int main(int /*count*/, char** arguments) {
  const double seconds = std::strtod(arguments[1], nullptr);
  std::thread sorter{[&] {
    ::pthread_setname_np(::pthread_self(), "sorter");
    workload::sorting(seconds * 0.5);
  }};
  workload::matching(seconds * 0.3);
  workload::counting(seconds * 0.2);
  sorter.join();
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  std::printf("%ld\n", (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1'000'000 +
                           usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}
