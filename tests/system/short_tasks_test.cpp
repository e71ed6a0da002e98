// Work that a sampler easily misses: short threads, short children and system calls.

#include "support/recording.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

/// At the default rate, 1.5 s are 150 samples. Short tasks are sampled at random, which gives a
/// standard error of about 110 ms.
class ShortTasks : public AsEachUser {
 protected:
  Recording record(const std::string& name, std::map<std::string, std::string> environment = {}) {
    const Outcome outcome = run(service({"tasks", name, "3"}, std::move(environment)));
    EXPECT_EQ(outcome.status, 0) << "no wait is interrupted";
    charged_ = outcome.cpu_millis;
    return Recording{out_};
  }

  /// Health has the kernel's figure, and the samples come to that.
  void expect_whole(const Recording& recording) const {
    const Health& health = recording.health();
    const std::chrono::duration<double, std::milli> counted =
        health.process_user_cpu + health.process_system_cpu;
    EXPECT_THAT(counted.count(), AllOf(Ge(0.9 * charged_), Le(1.03 * charged_)));
    EXPECT_THAT(recording.millis(";"), near(counted.count(), 400, stolen_.millis()))
        << recording.describe();
  }

  double charged_ = 0;
};

TEST_P(ShortTasks, ThreadsOfTwoMillisecondsGetTheirHalf) {
  const Recording recording = record("threads");
  EXPECT_THAT(recording.millis("workload::task"), near(1500, 400, stolen_.millis()))
      << recording.describe();
  EXPECT_THAT(recording.millis("workload::steady"), near(1500, 150, stolen_.millis()));
  EXPECT_GT(recording.whole(), 90);
  expect_whole(recording);
}

TEST_P(ShortTasks, ChildrenOfThirtyMillisecondsAreAllThere) {
  const Recording recording = record("children");
  EXPECT_THAT(recording.millis("workload::task"), near(3000, 300, stolen_.millis()))
      << recording.describe();
  EXPECT_THAT(recording.millis_by_pid("workload::task"), SizeIs(Gt(95)));
  EXPECT_THAT(files_in(out_), SizeIs(1));
  expect_whole(recording);
}

TEST_P(ShortTasks, SystemCallsAreChargedToTheirCallerOnceAlsoBesideOffCpuTime) {
  const Recording recording = record("calls", {{"SIDEBAND_OFF_CPU", "on"}});
  EXPECT_THAT(recording.millis(";workload::reading(double);read;"),
              near(1500, 150, stolen_.millis()))
      << recording.describe();
  expect_whole(recording);
}

TEST_P(ShortTasks, NoChildCanInheritALockOfTheCLibrary) {
  const std::string preload =
      concat(reachable(workload_path("libno_libc_locks.so")), ":", reachable(preload_path()));
  const Outcome outcome = run(service(
      {"/usr/bin/env", "LD_PRELOAD=" + preload, reachable(workload_path("forker")), "storm", "300"},
      {{"LD_PRELOAD", ""},
       {"SIDEBAND_INTERVAL", "100ms"},
       {"SIDEBAND_BPF", "auto"},
       {"SIDEBAND_SYMBOLS", "lines"},
       {"SIDEBAND_OFF_CPU", "on"},
       {"SIDEBAND_HEAP", "4K"},
       {"SIDEBAND_LOCKS", "on"}}));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_GT(Recording{out_}.count("workload::in_parent"), 0);
}

INSTANTIATE_TEST_SUITE_P(Accuracy, ShortTasks,
                         Values(User::root, User::ordinary, User::with_perfmon), &user_name);

TEST(Accuracy, TasksThatEventsOnThreadsMissAreNamedWithTheCause) {
  SIDEBAND_NEEDS(kernel_sampling);
  const Scratch scratch;
  Process service{profiled({workload_path("tasks"), "threads", "1.5"}, scratch.path(),
                           {{"SIDEBAND_ARRANGEMENT", "threads"}, {"SIDEBAND_HZ", ""}})};
  const std::string pid = std::to_string(service.pid());
  service.finish();
  EXPECT_THAT(
      Recording{scratch.path()}.describe(),
      ContainsRegex(concat(" in tasks \\(pid ", pid, "\\) has no samples: .*\\[short_tasks\\]")));
}

}  // namespace
}  // namespace sideband::test
