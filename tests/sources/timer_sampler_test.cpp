#include "sideband/detail/sources/cpu/timer_sampler.hpp"

#include "sideband/detail/unwind/machine.hpp"
#include "support/testing.hpp"
#include "workloads/burn.hpp"

namespace sideband::test {
namespace {

TEST(TimerSampler, OneThatWasAbandonedNeitherAddsToNorStopsItsSuccessor) {
  constexpr Nanos kPeriod = std::chrono::milliseconds{10};
  std::thread{[] {}}.join();
  const auto open = [&] { return TimerSampler::open(kPeriod, 4096, &arch::context_stack_pointer); };
  std::optional abandoned{open()};
  auto successor = open();
  ASSERT_TRUE(*abandoned && successor);
  const auto periods_in_work = [&] {
    workload::burn(0.2);
    Health health;
    std::int64_t periods = 0;
    successor->drain(now(), health, [&](const TimerSample& sample) { periods += sample.periods; });
    return periods;
  };
  EXPECT_THAT(periods_in_work(), AllOf(Ge(14), Le(26)));
  abandoned.reset();
  EXPECT_THAT(periods_in_work(), AllOf(Ge(14), Le(26)));
}

}  // namespace
}  // namespace sideband::test
