// For LD_PRELOAD: perf events with the agent's attributes, at FLOOR_HZ, that nobody reads. Their
// rings are read-only, so the kernel overwrites them and never skips a sample.

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <utility>
#include <vector>

#include "sideband/detail/sources/cpu/perf_sampler.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {
namespace {

[[gnu::constructor]] void open_events() {
  static std::vector<Descriptor> events;
  const char* const rate = std::getenv("FLOOR_HZ");
  const Nanos period =
      Nanos{std::chrono::seconds{1}} / parse_unsigned(rate != nullptr ? rate : "").value_or(99);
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
