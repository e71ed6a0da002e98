// Forks, daemons and servers with workers.

#include <sys/syscall.h>

#include <csignal>
#include <set>

#include "support/servers.hpp"

namespace sideband::test {
namespace {

class Forks : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  [[nodiscard]] Outcome forker(std::vector<std::string> arguments,
                               std::map<std::string, std::string> environment = {}) const {
    arguments.insert(arguments.begin(), workload_path("forker"));
    return run(profiled(arguments, out_, std::move(environment)));
  }

  /// The CPU time under `function`, by pid.
  [[nodiscard]] std::map<std::string, double> millis_in(const std::string& function) const {
    return Recording{out_}.millis_by_pid(";" + function);
  }

  void expect_no_batch_twice() const {
    const auto batches = batches_below(out_);
    ASSERT_GT(batches.size(), 1U);
    EXPECT_EQ(std::adjacent_find(batches.begin(), batches.end()), batches.end());
  }

  StolenTime stolen_;
  Scratch scratch_;
  std::string out_ = scratch_ / "out";
};

TEST_F(Forks, TenThousandFromSeveralThreadsHarmNeitherSide) {
  const Outcome outcome = forker({"storm", "10000"}, {{"SIDEBAND_INTERVAL", "50ms"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  expect_no_batch_twice();
  EXPECT_THAT(millis_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_EQ(Recording{out_}.merged().read.missing_batches, 0U);
}

TEST_F(Forks, EachWorkerIsProfiledOnceUnderItsOwnPid) {
  const Outcome outcome = forker({"workers"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  auto samples = millis_in("workload::in_worker");
  EXPECT_THAT(samples, SizeIs(4));
  for (const std::string_view pid : split(outcome.out, '\n')) {
    EXPECT_THAT(samples[std::string{pid}], near(140, 40, stolen_.millis())) << pid;
  }
  EXPECT_THAT(millis_in("workload::in_parent"), SizeIs(1));
  EXPECT_THAT(files_in(out_), SizeIs(1));
}

TEST_F(Forks, DaemonIsProfiledAndTakesOverTheHost) {
  SIDEBAND_NEEDS(bpf);
  const Outcome outcome = forker({"daemon"}, {{"SIDEBAND_BPF", "auto"}});
  EXPECT_THAT(millis_in("workload::in_worker"), ElementsAre(Pair(trim(outcome.out), Gt(100))));
  const auto is_daemons = [&](const Profile& batch) {
    return std::to_string(batch.extension->process.pid) == trim(outcome.out) &&
           batch.extension->health.bpf == "host";
  };
  const Stored stored = read_stored(out_);
  EXPECT_TRUE(std::any_of(stored.batches.begin(), stored.batches.end(), is_daemons));
}

TEST_F(Forks, ProgramsThatItStartsLeaveNoFileOrMessage) {
  const Outcome outcome = forker({"spawn"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, Not(HasSubstr("child")));
  EXPECT_THAT(millis_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_THAT(files_in(out_), SizeIs(1));
}

TEST_F(Forks, IgnoredChildMayEnterAUserNamespace) {
  const std::string alone = run({{workload_path("forker"), "sandbox"}}).out;
  if (alone != "done\n" && std::getenv("CI") == nullptr)
    GTEST_SKIP() << "user namespaces are denied here, with errno " << alone;
  const Outcome outcome = forker({"sandbox"}, {{"SIDEBAND_FORK", "ignore"}});
  EXPECT_THAT(millis_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "done\n");
}

TEST_F(Forks, ChildKeepsWhatOtherThreadsHadOnTheirStacks) {
  EXPECT_EQ(forker({"borrow"}).status, 0);
  EXPECT_THAT(millis_in("workload::in_child"), ElementsAre(Pair(_, Gt(70))));
}

TEST_F(Forks, ChildIsSampledAndUnharmedUnderALaterSeccompFilter) {
  EXPECT_EQ(forker({"lock-down"}).status, 0);
  Launch contained = profiled({workload_path("forker"), "lock-down"}, out_);
  contained.denied_calls = {SYS_io_uring_setup};
  EXPECT_EQ(run(contained).status, 0);
  EXPECT_THAT(millis_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70)), Pair(_, Gt(70))));
  EXPECT_THAT(millis_in("workload::in_child"), ElementsAre(Pair(_, Gt(70)), Pair(_, Gt(70))));
}

TEST_F(Forks, ChildIsSampledWithoutAllocatingUnderAnUnknownAllocator) {
  const Outcome outcome = forker(
      {"borrow"}, {{"LD_PRELOAD", workload_path("liblocking_malloc.so") + ":" + preload_path()}});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("liblocking_malloc.so replaces malloc"));
  EXPECT_THAT(millis_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_THAT(millis_in("workload::in_child"), ElementsAre(Pair(_, Gt(70))));
}

TEST_F(Forks, StubForMallocInAProgramWithoutPieIsNoAllocator) {
  const std::vector<std::string> command{workload_path("forker_no_pie"), "borrow"};
  EXPECT_THAT(run(profiled(command, out_)).err, Not(HasSubstr("replaces malloc")));
  EXPECT_THAT(millis_in("workload::in_child"), ElementsAre(Pair(_, Gt(70))));
  const std::string both = workload_path("liblocking_malloc.so") + ":" + preload_path();
  EXPECT_THAT(run(profiled(command, out_, {{"LD_PRELOAD", both}})).err,
              HasSubstr("liblocking_malloc.so replaces malloc"));
}

TEST_F(Forks, AnyThreadMayExit) {
  EXPECT_EQ(forker({"exit"}).status, 42);
  EXPECT_THAT(millis_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
}

TEST_F(Forks, RedisSavesInTheBackgroundAndThatChildIsProfiled) {
  const std::string port = free_port();
  Process redis{profiled({"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
                          "--dir", scratch_.path(), "--logfile", "log", "--enable-debug-command",
                          "yes", "--rdb-key-save-delay", "-20"},
                         out_)};
  const auto ask = [&](std::vector<std::string> words) {
    words.insert(words.begin(), {"redis-cli", "-p", port});
    return run({words}).out;
  };
  ASSERT_TRUE(eventually([&] {
    return ask({"debug", "populate", "600000"}) == "OK\n";
  })) << redis.errors();
  EXPECT_THAT(ask({"bgsave"}), HasSubstr("started"));
  EXPECT_EQ(ask({"get", "key:7"}), "value:7\n");
  EXPECT_TRUE(eventually([&] {
    return ask({"info", "persistence"}).find("rdb_bgsave_in_progress:0") != std::string::npos;
  }));
  EXPECT_THAT(ask({"info", "persistence"}), HasSubstr("rdb_last_bgsave_status:ok"));
  ask({"shutdown", "nosave"});
  const std::string parent = std::to_string(redis.pid());
  EXPECT_EQ(redis.finish().status, 0);
  EXPECT_THAT(millis_in("rdbSaveRio"), ElementsAre(Pair(Ne(parent), Gt(0))));
  EXPECT_THAT(millis_in("debugCommand"), ElementsAre(Pair(parent, Gt(0))));
}

TEST_F(Forks, ChildThatInheritsEventsOnAnOlderKernelIsNotTakenForItsParent) {
  const Scratch out;
  const Outcome outcome =
      run(profiled({workload_path("forker"), "compute"}, out.path(),
                   {{"LD_PRELOAD", concat(workload_path("libold_kernel.so"), ":", preload_path())},
                    {"SIDEBAND_FORK", "ignore"}}));
  EXPECT_EQ(outcome.status, 0);
  const Recording recording{out.path()};
  EXPECT_GT(recording.count("in_parent"), 70);
  EXPECT_EQ(recording.count("workload::in_child"), 0);
}

}  // namespace
}  // namespace sideband::test
