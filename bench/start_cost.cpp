// start_cost THREADS: with so many other threads, starts the agent as auto.hpp does. It prints the
// microseconds that this took, the agent's descriptors, its rings in KiB, its arrangement, and the
// microseconds of CPU time for starting and joining a thread, before and after.

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <thread>

#include "sideband/agent.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {
namespace {

double thread_micros() {
  constexpr int kThreads = 100;
  const Nanos start = read_clock(CLOCK_PROCESS_CPUTIME_ID);
  for (int round = 0; round < kThreads; ++round) std::thread{[] {}}.join();
  return static_cast<double>((read_clock(CLOCK_PROCESS_CPUTIME_ID) - start).count()) / kThreads /
         1000;
}

void measure(std::uint64_t threads) {
  for (std::uint64_t thread = 0; thread < threads; ++thread) std::thread{&::pause}.detach();
  const double before = threads != 0 ? thread_micros() : 0;
  const Instant start = now();
  const auto agent = AutomaticAgent{}.agent;
  const Nanos delay = now() - start;
  if (agent) static_cast<void>(agent->flush());

  std::size_t descriptors = 0;
  const auto own = threads_of(Owner::agent);
  for (const ListedThread& thread : *own)
    descriptors = std::max(descriptors, list_folder(thread.folder + "/fd")->size());
  std::uint64_t rings = 0;
  for (const MemoryArea& area : own_memory_areas())
    rings += area.path.ends_with("[perf_event]") ? area.end - area.start : 0;
  std::printf("%.1f %zu %lu %s %.0f %.0f\n", static_cast<double>(delay.count()) / 1000, descriptors,
              rings / 1024, agent ? agent->health().arrangement.c_str() : "off", before,
              threads != 0 ? thread_micros() : 0);
}

}  // namespace
}  // namespace sideband::detail

int main(int /*count*/, char** arguments) {
  sideband::detail::measure(std::strtoul(arguments[1], nullptr, 10));
}
