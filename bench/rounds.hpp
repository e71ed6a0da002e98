#pragma once

#include <algorithm>
#include <ctime>
#include <utility>
#include <vector>

namespace bench {

inline double thread_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// The median CPU time of each of two things, which take turns. `between` is not timed.
template <class First, class Second>
std::pair<double, double> median_seconds(
    std::size_t rounds, First first, Second second, void (*between)() = [] {}) {
  std::vector<double> firsts;
  std::vector<double> seconds;
  const auto time = [&](auto& work, std::vector<double>& times) {
    between();
    const double start = thread_seconds();
    work();
    times.push_back(thread_seconds() - start);
  };
  for (std::size_t round = 0; round < rounds; ++round) {
    time(first, firsts);
    time(second, seconds);
  }
  std::sort(firsts.begin(), firsts.end());
  std::sort(seconds.begin(), seconds.end());
  return {firsts[rounds / 2], seconds[rounds / 2]};
}

}  // namespace bench
