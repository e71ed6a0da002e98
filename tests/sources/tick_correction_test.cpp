#include "sideband/detail/sources/cpu/tick_correction.hpp"

#include "support/testing.hpp"

namespace sideband::test {
namespace {

using std::chrono::milliseconds;

/// The periods of 10 ms in so many samples, between which the thread really runs for `step`.
std::int64_t periods_in(TickCorrection& correction, int samples, milliseconds step) {
  std::int64_t periods = 0;
  for (int sample = 1; sample <= samples; ++sample)
    periods += correction.correct(TaskId{7}, sample * step, 1);
  return periods;
}

TEST(TickCorrection, LongThreadGetsItsExactTimeAndAShortOneItsTicks) {
  TickCorrection correction{milliseconds{10}};
  EXPECT_THAT(periods_in(correction, 100, milliseconds{15}), AllOf(Ge(147), Le(150)));
  // Each run begins at no time, like a new thread with the same id.
  EXPECT_THAT(periods_in(correction, 100, milliseconds{7}), AllOf(Ge(70), Le(73)));
  EXPECT_EQ(periods_in(correction, 5, milliseconds{19}), 5);
}

}  // namespace
}  // namespace sideband::test
