#include "sideband/detail/os/tsc_clock.hpp"

#include <atomic>
#include <chrono>
#include <cstdint>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

TEST(TscClocks, StayWithTheRealClockAndNeverGoBack) {
  constexpr Nanos kSlack{500};
  const std::atomic<bool> reliable{TscClock::tsc_is_reliable()};
  TscClock clock{reliable};
  std::uint64_t by_counter = 0;
  Instant last;
  const Instant start = now();
  for (Instant before = start; before < start + std::chrono::milliseconds{500}; before = now()) {
    by_counter += clock.anchored() ? 1U : 0U;
    const Instant time = clock.read();
    const Instant after = now();
    if (time < last || time < before - kSlack || time > after + kSlack)
      FAIL() << (time - before).count() << " ns into a span of " << (after - before).count();
    last = time;
  }
  EXPECT_EQ(by_counter != 0, reliable.load());
}

TEST(TscClocks, LeaveAnUnreliableCounterAlone) {
  const std::atomic<bool> reliable{false};
  TscClock clock{reliable};
  for (const Instant end = now() + std::chrono::milliseconds{50}; clock.read() < end;)
    ASSERT_FALSE(clock.anchored());
}

}  // namespace
}  // namespace sideband::test
