// Spends its time in functions that are inlined three deep, and in the C++ library's templates.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "burn.hpp"

namespace workload {

[[gnu::always_inline]] inline std::uint64_t innermost(std::uint64_t value) {
  for (std::uint64_t round = 0; round < 100'000; ++round) {
    value = value * value + round;
    asm volatile("" : "+r"(value));
  }
  return value;
}

[[gnu::always_inline]] inline std::uint64_t middle(std::uint64_t value) {
  return innermost(value) + 1;
}

WORKLOAD_FUNCTION void physical() {
  std::vector<std::uint64_t> values(5000);
  repeat_for(0.5, [&] {
    std::uint64_t next = middle(values.back());
    for (std::uint64_t& value : values) value = next = next * 6364136223846793005U + 1;
    std::sort(values.begin(), values.end());
  });
}

}  // namespace workload

int main() {
  workload::physical();
  workload::keep_frame();
}
