// Waits for locks have their true lengths, and are charged to the holders that caused them.

#include <cmath>

#include "support/samples.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

class Locks : public AsEachUser {
 protected:
  /// Returns the workload's output, which is the time that it has waited.
  std::string record(const std::string& name) {
    const Outcome outcome = run(service({"contends", name}, {{"SIDEBAND_LOCKS", "on"}}));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }
};

TEST_P(Locks, HolderIsBlamedAndThoseInItsQueueAreNot) {
  const double waited = std::stod(record("known"));
  const Samples waits{out_, BatchKind::lock_wait};
  const Samples holders{out_, BatchKind::lock_holder};
  EXPECT_NEAR(waits.millis(), waited, 15) << waits.describe();
  EXPECT_THAT(holders.millis(), AllOf(Gt(0.85 * waited), Lt(waited + 15))) << holders.describe();

  const Samples::Labels accounts{{"lock", "workload::accounts_lock"}};
  EXPECT_GT(holders.with("hold_long<std::timed_mutex>", {{"route", "/report"}}).millis(),
            0.85 * waits.with(";", accounts).millis())
      << holders.describe();
  EXPECT_GT(waits.with("hold_briefly", {{"route", "/pay"}, {"holder_route", "/report"}}).millis(),
            150)
      << waits.describe();
  EXPECT_GE(waits.with("give_up", accounts).millis(), 29);
  EXPECT_LT(holders.with("hold_briefly").millis() + holders.with("read_briefly").millis(), 15);
  for (const char* const holder : {"hold_long<std::shared_mutex>", "read_prices", "hold_then_wait"})
    EXPECT_GT(holders.with(holder, {{"route", "/report"}}).millis(), 50)
        << holder << holders.describe();
  EXPECT_THAT(run_tool({"report", "--type", "lock_holder", out_}).out,
              AllOf(HasSubstr("By lock"), HasSubstr("workload::prices_lock")));
}

TEST_P(Locks, BriefWaitsAddUp) {
  const double waited = std::stod(record("brief"));
  // Each sample stands for a millisecond, so this is four standard errors.
  EXPECT_NEAR((Samples{out_, BatchKind::lock_wait}.with("take_turns").millis()), waited,
              5 + 4 * std::sqrt(waited));
}

TEST_P(Locks, SpecialMutexesBehaveAsTheyDoAlone) {
  EXPECT_EQ(record("kinds"), run({{workload_path("contends"), "kinds"}}).out);
  EXPECT_GT((Samples{out_, BatchKind::lock_wait}.millis()), 50)
      << "a child has waited for its parent";
}

INSTANTIATE_TEST_SUITE_P(Users, Locks, Values(User::root, User::ordinary), &user_name);

}  // namespace
}  // namespace sideband::test
