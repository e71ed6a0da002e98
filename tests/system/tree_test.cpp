// One agent for a tree of processes.

#include <sys/syscall.h>

#include <csignal>
#include <thread>

#include "sideband/detail/agent/session.hpp"
#include "support/recording.hpp"
#include "support/samples.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

class Tree : public AsEachUser {
 protected:
  [[nodiscard]] Launch family(std::vector<std::string> arguments,
                              std::map<std::string, std::string> environment = {}) const {
    arguments.insert(arguments.begin(), "family");
    environment.insert({"SIDEBAND_HZ", "499"});
    return service(std::move(arguments), std::move(environment));
  }

  [[nodiscard]] Recording record(const Launch& launch) const {
    const Outcome outcome = run(launch);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Recording{out_};
  }

  /// Other tests share the CPUs, so a thread's time is spread over the ticks at random.
  [[nodiscard]] Matcher<double> about(double millis) const {
    return near(millis, 0.3 * millis + 30, stolen_.millis());
  }

  /// A process that has closed its output may hold its journal for a moment longer.
  void await_journal() const {
    EXPECT_TRUE(eventually([&] { return run_tool({"report", out_}).status == 0; }));
  }

  void expect_orphans_to_be_profiled_by_one_of_them(const std::string& name) {
    fs::create_directory(out_);
    fs::permissions(out_, fs::perms::all);
    const Outcome outcome = run(family({name}));
    EXPECT_EQ(outcome.status, 128 + SIGKILL);
    await_journal();
    const Recording recording{out_};
    auto by_pid = recording.millis_by_pid("workload::in_child");
    for (const std::string_view pid : split(outcome.out, '\n'))
      EXPECT_THAT(by_pid[std::string{pid}], about(300)) << pid << recording.describe();
    EXPECT_THAT(by_pid, SizeIs(3));
  }
};

TEST_P(Tree, ChildrenAndGrandchildrenHaveTheirPidsAndLabels) {
  const Recording recording = record(family({"labelled"}));
  const auto by_pid = recording.millis_by_pid("workload::in_child");
  ASSERT_THAT(by_pid, ElementsAre(Pair(_, about(200)), Pair(_, about(200))));
  const Samples work = Samples{out_}.with("workload::in_child");
  EXPECT_THAT(work.with(";", {{"tenant", "a"}, {"route", ""}}).millis(), about(200));
  EXPECT_THAT(work.with(";", {{"tenant", "a"}, {"route", "/b"}}).millis(), about(200));

  const std::string pid = by_pid.begin()->first;
  EXPECT_THAT(run_tool({"report", "--pid", pid, out_}).out,
              HasSubstr(concat("family (pid ", pid, ")")));
}

TEST_P(Tree, FirstWaitOfAChildIsWhole) {
  static_cast<void>(record(family({"first"}, {{"SIDEBAND_OFF_CPU", "on"}})));
  const Samples waits{out_, BatchKind::off_cpu};
  // The parent waits as long for the child.
  EXPECT_THAT(waits.with(";", {{"wait", "blocked"}}).millis(), AllOf(Ge(590), Le(1000)));
  if (GetParam() == User::root) {
    EXPECT_THAT(waits.with("workload::napping").millis(), AllOf(Ge(299), Le(450)));
  }
}

TEST_P(Tree, AnyProcessMayEnterNamespaces) {
  Launch alone = family({"namespaces"}, {{"LD_PRELOAD", ""}});
  if (run(alone).status != 0 && std::getenv("CI") == nullptr)
    GTEST_SKIP() << "user namespaces are denied here";
  const Recording recording = record(family({"namespaces"}));
  EXPECT_THAT(recording.millis_by_pid("workload::in_child"),
              ElementsAre(Pair(Ne("1"), about(100)), Pair(Ne("1"), about(100))));
  EXPECT_THAT(Samples{out_}.with("workload::in_child", {{"inside", "yes"}}).millis(), about(100));
  EXPECT_THAT(recording.millis("workload::in_parent"), about(200)) << "its agent has come back";
}

TEST_P(Tree, WorkersOutliveAKilledParent) {
  expect_orphans_to_be_profiled_by_one_of_them("orphans");
}

TEST_P(Tree, LibrariesThatOnlyChildrenLoadAreNamed) {
  const Recording recording = record(family({"plugins", reachable(workload_path("libalpha.so"))}));
  const auto by_pid = recording.millis_by_pid("alpha_work");
  EXPECT_THAT(by_pid, AllOf(SizeIs(11), Contains(Pair(_, Gt(800))))) << recording.describe();
}

TEST_P(Tree, ProgramsThatItRunsAreNeitherSampledNorMissed) {
  const Recording recording = record(family({"programs"}));
  EXPECT_THAT(recording.millis("workload::in_child"), about(200));
  const Health& health = recording.health();
  EXPECT_LT(health.process_user_cpu + health.process_system_cpu, std::chrono::milliseconds{1200});
  EXPECT_THAT(health.unsampled, IsEmpty());
}

TEST_P(Tree, FilterThatKillsForTheTimersCallsKillsNobodyAndHidesNothing) {
  SIDEBAND_NEEDS(user_sampling);
  for (const long call : {SYS_process_vm_readv, SYS_timer_create, SYS_rt_sigreturn, SYS_acct}) {
    fs::remove_all(out_);
    const Recording recording = record(family({"sandboxed", std::to_string(call)}));
    EXPECT_THAT(recording.millis("workload::in_parent"), about(400)) << call;
    EXPECT_THAT(recording.millis("workload::in_child"), about(400)) << call;
  }
}

TEST_P(Tree, EventsOfSandboxedChildrenAreClosedWhenThoseEnd) {
  SIDEBAND_NEEDS(user_sampling);
  Launch launch = family({"sandboxes"});
  launch.limits[RLIMIT_NOFILE] = 64 + 16 * std::thread::hardware_concurrency();
  EXPECT_THAT(record(launch).millis_by_pid("workload::in_child"), SizeIs(Gt(45)));
}

TEST_P(Tree, ChildThatResetsEverySignalLivesAndIsSampled) {
  SIDEBAND_NEEDS(user_sampling);
  EXPECT_THAT(record(family({"reset"})).millis("workload::in_child"), about(200));
}

TEST_P(Tree, ProgramsStayOutWhenTheSamplerChanges) {
  // The programs read the clock all the time. In the tree only the agent does.
  const auto is_a_programs = [](const Stack& stack) {
    return stack.has("clock_gettime") && !stack.has(";sideband::");
  };
  const Recording recording = record(family({"spawner"}));
  EXPECT_EQ(recording.count(is_a_programs), 0) << recording.describe();
}

TEST_P(Tree, ProgramThatTheFirstProcessBecomesIsNotCounted) {
  const Health health = record(family({"launcher"})).health();
  EXPECT_LT(health.process_user_cpu + health.process_system_cpu, std::chrono::milliseconds{800});
}

TEST_P(Tree, ChildThatScribblesOverSharedMemoryHarmsNobody) {
  for (const char* const seed : {"1", "2", "3"}) {
    fs::remove_all(out_);
    const Outcome outcome = run(family({"scribbler", seed}));
    EXPECT_EQ(outcome.status, 0) << seed;
    EXPECT_THAT(outcome.err, Not(HasSubstr("stop"))) << seed;
    EXPECT_EQ(Recording{out_}.merged().read.damaged_files, 0U) << seed;
  }
}

TEST_P(Tree, ThreadMayForbidItselfTheTimeStampCounter) {
  const Recording recording = record(family({"no-tsc"}));
  EXPECT_THAT(recording.millis_by_pid(";workload::in_child"),
              AllOf(SizeIs(2), Each(Pair(_, Gt(100)))));
}

TEST_P(Tree, WorkerHasOneSleepingThreadNoDescriptorsAndLittleMemory) {
  const auto footprint = [&](const Launch& launch) {
    Process parent{launch};
    std::string folder;
    for (int worker = 0; worker < 10; ++worker) folder = "/proc/" + parent.read_line();
    const std::string kib = find_field(read_whole(folder + "/smaps_rollup"), "Private_Dirty");
    const std::tuple found{files_in(folder + "/task").size(), files_in(folder + "/fd").size(),
                           std::stoi(kib)};
    EXPECT_EQ(parent.finish().status, 0);
    return found;
  };
  const auto [bare_threads, bare_files, bare_kib] =
      footprint(family({"idle", "10"}, {{"LD_PRELOAD", ""}}));
  const auto [threads, files, kib] = footprint(family({"idle", "10"}));
  EXPECT_EQ(threads, bare_threads + 1);
  EXPECT_EQ(files, bare_files);
  EXPECT_LT(kib, bare_kib + 1024);
}

TEST_P(Tree, ChildEndsWithItsLastThread) { EXPECT_EQ(run(family({"last-thread"})).status, 0); }

INSTANTIATE_TEST_SUITE_P(Users, Tree, Values(User::root, User::ordinary), &user_name);

using RootsTree = Tree;

TEST_P(RootsTree, ProbeSeesAChildsFirstCall) {
  static_cast<void>(record(family({"first"}, {{"SIDEBAND_PROBES", "call=workload::probed"}})));
  EXPECT_EQ(Samples(out_, BatchKind::probe).count(), 6);
}

TEST_P(RootsTree, DroppedWorkersOutliveAKilledParent) {
  expect_orphans_to_be_profiled_by_one_of_them("dropped-orphans");
}

TEST_P(RootsTree, OneThreadOfAChildMayDropBeforeTheOthers) {
  EXPECT_EQ(run(family({"thread-drops"})).status, 0);
}

TEST_P(RootsTree, DaemonThatChangesItsRootAtOnceStaysProfiled) {
  const Scratch jail;
  EXPECT_THAT(record(family({"jailed", jail.path()})).millis("workload::in_child"), about(300));
}

TEST_P(RootsTree, DroppedWorkerIsSampledByTimersAndCannotReadRootsStacks) {
  const Recording recording = record(family({"secret"}, {{"SIDEBAND_SAMPLER", "timer"}}));
  EXPECT_THAT(recording.millis("workload::in_child"), about(200));
  EXPECT_THAT(recording.millis("workload::in_parent"), about(300));
}

TEST_P(RootsTree, EngineObservesAnotherProcessAndItsChildren) {
  Process other{{{workload_path("forker"), "workers"}}};
  const auto plan = Plan::make({.dir = out_, .hz = 499, .bpf = BpfMode::off, .cache_dir = ""});
  ASSERT_TRUE(plan);
  const auto root = static_cast<TaskId>(other.pid());
  ASSERT_TRUE(
      eventually([&] { return ProcessView{root}.cpu_time() > std::chrono::milliseconds{50}; }));
  auto session = Session::launch({*plan, {.root = root, .follows_children = true}}, false);
  ASSERT_TRUE(session && (*session)->await_start());
  EXPECT_EQ(other.finish().status, 0);
  session->reset();
  const Recording recording{out_};
  EXPECT_THAT(recording.millis_by_pid("workload::in_worker"),
              AllOf(SizeIs(4), Each(Pair(_, about(150)))))
      << recording.describe();
  EXPECT_THAT(recording.merged().executables, ElementsAre(workload_path("forker")));
}

INSTANTIATE_TEST_SUITE_P(Users, RootsTree, Values(User::root), &user_name);

}  // namespace
}  // namespace sideband::test
