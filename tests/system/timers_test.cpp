// The timers, and their one signal.

#include <sys/syscall.h>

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
  EXPECT_THAT(recording.health().unsampled,
              ElementsAre(Field(&UnsampledCpu::reason, "signal_blocked")));
  EXPECT_NEAR(millis_in("main;workload::block_and_sleep();workload::open_work"), 400, 60)
      << recording.describe();
}

TEST_F(Timers, LeaveAThreadThatBlocksThemToPerfEvents) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  Launch launch = profiled({scratch_.copy_in(workload_path("signals")), "block"}, scratch_.path(),
                           {{"LD_PRELOAD", scratch_.copy_in(preload_path())}});
  launch.unprivileged = true;
  const StolenTime stolen;
  EXPECT_EQ(run(launch).status, 0);
  const Recording recording{scratch_.path()};
  EXPECT_EQ(recording.health().sampler, "timer");
  EXPECT_THAT(recording.millis("blocked_work"), near(760, 120, stolen.millis()))
      << recording.describe();
  EXPECT_NEAR(recording.millis("open_work"), 400, 80);
}

TEST_F(Timers, LeaveAThreadAloneThatTakesSignalsOnlyInItsWaits) {
  EXPECT_EQ(sampled({workload_path("signals"), "ppoll"}).status, 0);
  EXPECT_EQ(count_of(Recording{scratch_.path()}.health().gaps, "threads_blocking_signal"), 1U);
}

TEST_F(Timers, SurviveAnApplicationThatResetsEverySignal) {
  EXPECT_EQ(sampled({workload_path("signals"), "reset"}).status, 0);
  EXPECT_GT(millis_in("open_work"), 100);
}

TEST_F(Timers, SampleAnApplicationThatHandlesSigurgAndSendItNone) {
  EXPECT_EQ(sampled({workload_path("signals"), "take"}).status, 0);
  EXPECT_NEAR(millis_in("open_work"), 800, 100);
}

TEST_F(Timers, SampleAnApplicationThatBlocksAndWaitsForAllSignals) {
  EXPECT_EQ(sampled({workload_path("signals"), "sigwait"}).status, 0);
  EXPECT_NEAR(millis_in("open_work"), 400, 60);
}

TEST_F(Timers, CopyTheStacksOfAllThreadsWhereProcessVmReadvIsDenied) {
  Launch launch =
      profiled({workload_path("forker"), "exit"}, scratch_.path(), {{"SIDEBAND_SAMPLER", "timer"}});
  launch.denied_calls = {SYS_process_vm_readv};
  EXPECT_EQ(run(launch).status, 42);
  launch.command = {workload_path("host"), "exit0"};
  EXPECT_EQ(run(launch).status, 0);
  const Recording recording{scratch_.path()};
  EXPECT_GT(recording.count("workload::in_parent"), 0);
  EXPECT_GT(recording.count("main;workload::before"), 0);
  EXPECT_GT(recording.whole(), 95) << recording.describe();
}

TEST_F(Timers, LeaveNoSignalForTheNextProgram) {
  const Outcome outcome = sampled({workload_path("signals"), "exec", "200"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("sampling with timers"));
}

TEST_F(Timers, SampleAGoProgramWhoseCollectorRunsOn) {
  const Scratch source;
  write_whole(source / "main.go", R"(package main
// #include <time.h>
import "C"
import "runtime"
func main() {
  go func() { for {} }() // Only SIGURG can stop this loop for a collection.
  for C.clock() < 3*C.CLOCKS_PER_SEC { runtime.GC() }
})");
  const Outcome built = run({{"/usr/bin/go", "build", "-o", source / "main", source / "main.go"},
                             {{"GOCACHE", build_path("go-cache")}, {"GOROOT", ""}}});
  ASSERT_EQ(built.status, 0) << built.err;
  const Outcome outcome = sampled({source / "main"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_GT(millis_in("main.main.func1"), 0) << outcome.err;
  const Health health = Recording{scratch_.path()}.health();
  EXPECT_GT(health.sampled_cpu, visible_cpu(health) / 2);
}

/// The kernel then reports version 2.6.
class TimersWithSigurg : public Timers {
 protected:
  [[nodiscard]] Outcome signals(const std::string& name) const {
    return run(profiled({"setarch", "--uname-2.6", "env", "--ignore-signal=URG",
                         "LD_PRELOAD=" + preload_path(), workload_path("signals"), name},
                        scratch_.path(), {{"SIDEBAND_SAMPLER", "timer"}, {"LD_PRELOAD", ""}}));
  }
};

TEST_F(TimersWithSigurg, UseAnIgnoredSignalAndSurviveItsReset) {
  EXPECT_EQ(signals("reset").status, 0);
  EXPECT_GT(millis_in("open_work"), 100);
}

TEST_F(TimersWithSigurg, GiveWayToAnApplicationThatTakesIt) {
  const Outcome outcome = signals("take-slowly");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("stopped: the application has taken SIGURG"));
  EXPECT_THAT(Recording{scratch_.path()}.describe(), HasSubstr("has taken SIGURG"));
}

TEST_F(Timers, FollowForks) {
  EXPECT_EQ(sampled({workload_path("forker"), "storm", "500"}).status, 0);
  EXPECT_GT(millis_in("in_parent"), 50);
  EXPECT_EQ(sampled({workload_path("forker"), "daemon"}).status, 0);
  EXPECT_GT(millis_in("in_worker"), 100);
}

}  // namespace
}  // namespace sideband::test
