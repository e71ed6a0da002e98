// Prints what a probe's hit costs the calling thread, beside a bare uprobe that takes the same
// registers and stack. Run it under the agent, with SIDEBAND_PROBES='budget=100%;hit=probed
// number'.

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>

#include "rounds.hpp"
#include "sideband/detail/perf/ring_set.hpp"
#include "sideband/detail/unwind/machine.hpp"

extern "C" [[gnu::noinline]] int probed(int number) {
  asm volatile("nop" : "+r"(number));
  return number + 1;
}

extern "C" [[gnu::noinline]] int bare(int number) {
  asm volatile("nop" : "+r"(number));
  return number + 2;
}

namespace sideband::detail {
namespace {

std::uint64_t offset_in_file(std::uint64_t address) {
  for (const MemoryArea& area : own_memory_areas()) {
    if (area.start <= address && address < area.end) return address - area.start + area.offset;
  }
  return 0;
}

int measure() {
  constexpr int kHits = 12;  // Few enough that each gets its whole stack.
  perf_event_attr attr = dummy_event();
  attr.type = static_cast<std::uint32_t>(
      parse_unsigned(read_line("/sys/bus/event_source/devices/uprobe/type")).value_or(0));
  attr.config = 0;
  attr.config1 = reinterpret_cast<std::uintptr_t>("/proc/self/exe");
  attr.config2 = offset_in_file(reinterpret_cast<std::uintptr_t>(&bare));
  attr.sample_period = 1;
  ask_for_user_stack(attr, arch::kPerfRegisterMask, 32768);
  static auto rings = RingSet::open(attr, own_process(), {.wanted = std::size_t{2} << 20U});
  if (!rings) return std::fprintf(stderr, "%s\n", rings.error().message.c_str());

  static std::size_t samples = 0;
  const auto hit = [](int (*function)(int)) {
    return [function] {
      for (int call = 0; call < kHits; ++call) function(call);
    };
  };
  const auto [floor, ours] = bench::median_seconds(1001, hit(&bare), hit(&probed), [] {
    rings->drain(now(), [](const Record& /*record*/, std::size_t /*ring*/) { ++samples; });
    ::usleep(1000);
  });
  std::printf("a hit %.2f us, a bare uprobe's %.2f us (%zu samples): %.2f times\n",
              ours / kHits * 1e6, floor / kHits * 1e6, samples, ours / floor);
  return 0;
}

}  // namespace
}  // namespace sideband::detail

int main() { return sideband::detail::measure(); }
