// For LD_PRELOAD: perf events with the agent's attributes, at FLOOR_HZ, that nobody reads. Their
// rings are read-only, so the kernel overwrites them and never skips a sample. With FLOOR_TIMER, it
// is a timer on the main thread's CPU clock, whose handler does nothing.

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <ctime>
#include <utility>
#include <vector>

#include "sideband/detail/sources/cpu/perf_sampler.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {
namespace {

void start_timer(Nanos period) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGPROF;
  const itimerspec setting{to_timespec(period), to_timespec(period)};
  timer_t timer{};
  if (std::signal(SIGPROF, [](int /*signal*/) {}) == SIG_ERR ||
      ::timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) != 0 ||
      ::timer_settime(timer, 0, &setting, nullptr) != 0)
    std::abort();
}

[[gnu::constructor]] void open_events() {
  static std::vector<Descriptor> events;
  const char* const rate = std::getenv("FLOOR_HZ");
  const Nanos period =
      Nanos{std::chrono::seconds{1}} / parse_unsigned(rate != nullptr ? rate : "").value_or(99);
  if (std::getenv("FLOOR_TIMER") != nullptr) return start_timer(period);
  perf_event_attr attr = clock_event({period});
  ask_for_user_stack(attr, arch::kPerfRegisterMask, 32768);
  attr.inherit = attr.inherit_thread = attr.mmap = attr.mmap2 = 1;
  const std::size_t bytes =
      RingSize::for_stacks(
          std::max<std::size_t>(static_cast<std::size_t>(std::chrono::milliseconds{100} / period),
                                32),
          32768)
          .wanted;
  for (const Cpu cpu : online_cpus()) {
    auto event = open_event(attr, own_thread(), cpu);
    if (!event ||
        ::mmap(nullptr, page_size() + bytes, PROT_READ, MAP_SHARED, event->get(), 0) == MAP_FAILED)
      std::abort();
    events.push_back(std::move(*event));
  }
}

}  // namespace
}  // namespace sideband::detail
