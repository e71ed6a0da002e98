// What a service is started with, and how briefly it may live: limits, scheduling, other libraries.

#include <sched.h>
#include <sys/syscall.h>

#include "sideband/detail/os/cpus.hpp"
#include "support/recording.hpp"
#include "support/servers.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

class Surroundings : public AsEachUser {
 protected:
  void SetUp() override {
    SIDEBAND_NEEDS(user_sampling);
    AsEachUser::SetUp();
  }
};

TEST_P(Surroundings, ExitFromInsideMallocEndsTheProcessWithItsLastBatch) {
  Launch launch = service({"exits_in_malloc"});
  launch.command.insert(launch.command.begin(), {"timeout", "-sKILL", "20", "env",
                                                 "LD_PRELOAD=" + launch.environment["LD_PRELOAD"]});
  launch.environment["LD_PRELOAD"] = "";
  const Outcome outcome = run(launch);
  EXPECT_EQ(outcome.status, 42);
  EXPECT_THAT(outcome.err, Not(HasSubstr("too long")));
  EXPECT_THAT(Recording{out_}.millis("workload::before_exit"), near(200, 70, stolen_.millis()));
}

TEST_P(Surroundings, ReplacedClocksChangeNothing) {
  Launch launch = service({"tasks", "calls", "0.6"}, {{"SIDEBAND_INTERVAL", "100ms"}});
  const std::string both =
      reachable(preload_path()) + " " + reachable(workload_path("libfalse_clocks.so"));
  launch.environment["LD_PRELOAD"] = both;
  ASSERT_EQ(run(launch).status, 0);
  const Stored stored = read_stored(out_);
  EXPECT_GE(stored.batches.size(), 4U);
  for (const Profile& batch : stored.batches) EXPECT_LT(batch.time, wall_now().time_since_epoch());
  EXPECT_THAT(Recording{out_}.millis(";main;"), near(600, 150, stolen_.millis()));
}

TEST_P(Surroundings, BriefCommandsLeaveFilesOnlyWithSamples) {
  constexpr std::size_t kCommands = 20;
  for (std::size_t round = 0; round < kCommands; ++round)
    ASSERT_EQ(run(service({"/bin/true"}, {{"SIDEBAND_BPF", "off"}})).status, 0);
  // A command takes a millisecond, so a tenth get a sample.
  EXPECT_LT(files_in(out_).size(), kCommands / 2);
}

TEST_P(Surroundings, FilterThatKillsCostsOnlyWhatItForbids) {
  const std::vector<long> strict{SYS_perf_event_open,  SYS_bpf,           SYS_capset,
                                 SYS_unshare,          SYS_close_range,   SYS_io_uring_setup,
                                 SYS_process_vm_readv, SYS_sched_setattr, SYS_sched_setaffinity};
  for (const std::vector<long>& calls : {strict, std::vector<long>{SYS_bpf, SYS_timer_create}}) {
    fs::remove_all(out_);
    Launch launch = service(
        {"exits_in_malloc"},
        {{"SIDEBAND_OFF_CPU", "on"}, {"SIDEBAND_BPF", "auto"}, {"SIDEBAND_BPF_STATS", "on"}});
    launch.denied_calls = calls;
    launch.denial_kills = true;
    const Outcome outcome = run(launch);
    ASSERT_EQ(outcome.status, 42) << outcome.err;
    const Recording recording{out_};
    EXPECT_EQ(recording.health().sampler, calls == strict ? "timer" : "perf");
    EXPECT_THAT(recording.millis("workload::before_exit"), near(200, 70, stolen_.millis()));
  }
}

TEST_P(Surroundings, LockingMemoryWorksAsItDoesAlone) {
  constexpr std::int64_t kMiB = 1024;
  Launch launch = service({"locker"}, {{"SIDEBAND_BPF", "auto"}});
  launch.limits = {{RLIMIT_MEMLOCK, 8U << 20U}};
  const std::string with = run(launch).out;
  launch.environment["LD_PRELOAD"] = "";
  const std::string alone = run(launch).out;
  ASSERT_THAT(alone, StartsWith("locked "));
  ASSERT_THAT(with, StartsWith("locked "));
  const auto added = [&](std::size_t field) {
    return std::stoll(std::string{split(with, ' ')[field]}) -
           std::stoll(std::string{split(alone, ' ')[field]});
  };
  // Each CPU past the second has a little over a mebibyte of rings.
  const auto more_rings =
      static_cast<std::int64_t>(std::max<std::size_t>(online_cpus().size(), 2) - 2) * 1300;
  EXPECT_LE(added(1), 24 * kMiB + more_rings);
  EXPECT_LE(added(2), 14 * kMiB + more_rings);
  EXPECT_THAT(Recording{out_}.millis("workload::while_locked"), near(300, 80, stolen_.millis()));
}

TEST_P(Surroundings, SmallAddressSpaceIsEnough) {
  Launch launch = service({"tasks", "calls", "0.5"});
  launch.limits = {{RLIMIT_AS, 48U << 20U}};
  const Outcome outcome = run(launch);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(Recording{out_}.millis(";main;"), near(500, 130, stolen_.millis())) << outcome.err;
}

INSTANTIATE_TEST_SUITE_P(Users, Surroundings, Values(User::root, User::ordinary), user_name);

class Restrictions : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(bpf); }

  Scratch scratch_;
  std::string out_ = scratch_ / "out";
};

TEST_F(Restrictions, AgentThreadsDoNotInheritARealTimePolicyOrASingleCpu) {
  std::vector<Cpu> cpus;
  insert_allowed_cpus(cpus);
  Process service{profiled({"chrt", "-f", "1", "taskset", "-c", std::to_string(raw(cpus.back())),
                            "env", "LD_PRELOAD=" + preload_path(), "cat"},
                           out_, {{"LD_PRELOAD", ""}})};
  ASSERT_EQ(service.ask("ready"), "ready") << service.errors();
  const auto has = [](pid_t thread, int policy, int least_cpus, int most_cpus) {
    cpu_set_t allowed{};
    return ::sched_getscheduler(thread) == policy &&
           ::sched_getaffinity(thread, sizeof allowed, &allowed) == 0 &&
           CPU_COUNT(&allowed) >= least_cpus && CPU_COUNT(&allowed) <= most_cpus;
  };
  EXPECT_TRUE(has(service.pid(), SCHED_FIFO, 1, 1));
  const auto threads = files_in(concat("/proc/", std::to_string(service.pid()), "/task"));
  EXPECT_GE(threads.size(), 4U);
  for (const std::string& folder : threads) {
    const pid_t thread = std::stoi(fs::path{folder}.filename());
    EXPECT_TRUE(thread == service.pid() ||
                has(thread, SCHED_OTHER, static_cast<int>(cpus.size()), CPU_SETSIZE))
        << read_whole(folder + "/comm");
  }
}

TEST_F(Restrictions, RealTimeWorkOnEveryCpuIsSampledOrCounted) {
  const Outcome outcome =
      run(profiled({"chrt", "-f", "1", "env", "LD_PRELOAD=" + preload_path(), "bash", "-c",
                    "for cpu in $(seq $0); do (while ((++n < 400000)); do :; done) & done; wait",
                    std::to_string(online_cpus().size())},
                   out_, {{"LD_PRELOAD", ""}, {"SIDEBAND_SERVICE", "spin"}}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Recording recording{out_};
  const Health& health = recording.health();
  EXPECT_GT(health.sampled_cpu + total(health.samples_lost) * std::chrono::milliseconds{1},
            visible_cpu(health) * 8 / 10)
      << recording.describe();
}

TEST_F(Restrictions, ApplicationGetsItsOwnCopyOfEachLibrary) {
  EXPECT_THAT(split(run({{"bash", "-c", "readelf -d $0 | grep NEEDED; nm -D --defined-only $0",
                          preload_path()}})
                        .out,
                    '\n'),
              Each(ContainsRegex("libc.so|libm.so|ld-linux")));
  const char* const script = R"(
    echo 'int newer(void) { return 7; }' >newer.c
    echo 'int newer(void); int plugin(void) { return newer(); }' >plugin.c
    echo 'void* dlopen(const char*, int); int main(void) { return !dlopen("./plugin.so", 2); }' >host.c
    cc host.c -o host
    for name in libcrypto.so.3 libz.so.1 libzstd.so.1 libelf.so.1 liblzma.so.5 libcares.so.2 libgcc_s.so.1; do
      cc -shared -fPIC newer.c -Wl,-soname,$name -o $name
      cc -shared -fPIC plugin.c ./$name -Wl,-rpath,$PWD -o plugin.so
      LD_PRELOAD=$0 ./host || echo $name
      rm $name
    done)";
  Launch launch = profiled({"bash", "-ec", script, preload_path()}, out_,
                           {{"LD_PRELOAD", ""}, {"SIDEBAND_URL", "https://127.0.0.1:1"}});
  launch.folder = scratch_.path();
  const Outcome outcome = run(launch);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, Not(HasSubstr("not profiling")));
}

TEST_F(Restrictions, LackOfThreadsIsReported) {
  Launch launch = profiled(
      {"bash", "-c", "ulimit -u 1; LD_PRELOAD=$0 exec true", scratch_.copy_in(preload_path())},
      out_, {{"LD_PRELOAD", ""}});
  launch.unprivileged = true;
  const Outcome outcome = run(launch);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("not profiling: cannot start a thread"));
}

TEST_F(Restrictions, DeniedBpfLeavesTheLimitOnLockedMemoryAlone) {
  Launch launch = profiled({"bash", "-c", "ulimit -l"}, out_,
                           {{"SIDEBAND_ARRANGEMENT", "cpus"}, {"SIDEBAND_OFF_CPU", "on"}});
  launch.denied_calls = {SYS_bpf};
  launch.limits = {{RLIMIT_MEMLOCK, 4U << 20U}};
  EXPECT_EQ(run(launch).out, "4096\n");
}

TEST_F(Restrictions, BrokenRotationOfTheHeadersIsNamedOnce) {
  StandIn server;
  write_whole(scratch_ / "headers", "Authorization=Bearer old  # from May\n");
  Process service{profiled({"cat"}, out_,
                           {{"SIDEBAND_URL", server.url()},
                            {"SIDEBAND_INTERVAL", "50ms"},
                            {"SIDEBAND_HEADERS", "@" + scratch_ / "headers"}})};
  ASSERT_TRUE(eventually([&] { return !server.requests().empty(); }));
  write_whole(scratch_ / "next", "Bearer s3cret\n");
  fs::rename(scratch_ / "next", scratch_ / "headers");
  const std::size_t before = server.requests().size();
  ASSERT_TRUE(eventually([&] { return server.requests().size() > before + 3; }));
  const std::string messages = service.finish().err;
  EXPECT_THAT(split(messages, '\n'), Contains(HasSubstr("headers, line 1")).Times(1));
  EXPECT_THAT(messages, Not(HasSubstr("s3cret")));
  EXPECT_EQ(server.requests().back()["headers"]["authorization"], "Bearer old");
}

}  // namespace
}  // namespace sideband::test
