// The fallback sampler, and its one signal.

#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Timers : public Test {
 protected:
  [[nodiscard]] Outcome sampled(std::vector<std::string> command) const {
    return run(profiled(std::move(command), scratch_.path(), {{"SIDEBAND_SAMPLER", "timer"}}));
  }

  /// The CPU time that the stacks with `part` stand for.
  [[nodiscard]] double millis_in(const std::string& part) const {
    double sum = 0;
    const std::string folded = run_tool({"export", "-f", "folded", "-o", "-", scratch_.path()}).out;
    for (const std::string_view line : split(folded, '\n')) {
      if (line.find(part) != std::string_view::npos)
        sum += std::stod(std::string{line.substr(line.rfind(' '))});
    }
    return sum;
  }

  Scratch scratch_;
};

TEST_F(Timers, CountAThreadThatBlocksThemAndWakeNoSleeper) {
  EXPECT_EQ(sampled({workload_path("signals"), "block"}).status, 0);
  const Recording recording{scratch_.path()};
  EXPECT_EQ(count_of(recording.health().gaps, "threads_blocking_signal"), 1U);
  EXPECT_EQ(recording.count("blocked_work"), 0);
  EXPECT_NEAR(millis_in("main;workload::block_and_sleep();workload::open_work"), 400, 60)
      << recording.describe();
}

TEST_F(Timers, LeaveAThreadAloneThatTakesSignalsOnlyInItsWaits) {
  EXPECT_EQ(sampled({workload_path("signals"), "ppoll"}).status, 0);
  EXPECT_EQ(count_of(Recording{scratch_.path()}.health().gaps, "threads_blocking_signal"), 1U);
}

TEST_F(Timers, SurviveAnApplicationThatResetsEverySignal) {
  EXPECT_EQ(sampled({workload_path("signals"), "reset"}).status, 0);
  EXPECT_GT(millis_in("open_work"), 100);
}

TEST_F(Timers, GiveWayToAnApplicationThatTakesTheirSignal) {
  const Outcome outcome = sampled({workload_path("signals"), "take"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("stopped: the application has taken SIGURG"));
  EXPECT_THAT(Recording{scratch_.path()}.describe(), HasSubstr("has taken SIGURG"));
}

TEST_F(Timers, DoNotStartIfTheSignalIsTaken) {
  Launch launch = profiled({"env", "--ignore-signal=URG", "LD_PRELOAD=" + preload_path(), "true"},
                           scratch_.path(), {{"SIDEBAND_SAMPLER", "timer"}, {"LD_PRELOAD", ""}});
  EXPECT_THAT(run(launch).err, AllOf(HasSubstr("not profiling"), HasSubstr("uses SIGURG itself")));
}

TEST_F(Timers, FollowForks) {
  EXPECT_EQ(sampled({workload_path("forker"), "storm", "500"}).status, 0);
  EXPECT_GT(millis_in("in_parent"), 50);
  EXPECT_EQ(sampled({workload_path("forker"), "daemon"}).status, 0);
  EXPECT_GT(millis_in("in_worker"), 100);
}

}  // namespace
}  // namespace sideband::test
