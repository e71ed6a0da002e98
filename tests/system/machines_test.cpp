// Large and odd machines, which are made up by a mount over sysfs.

#include <csignal>

#include "sideband/detail/os/cpus.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Machines : public Test {
 protected:
  void SetUp() override {
    SIDEBAND_NEEDS(bpf);
    if (online_cpus().size() < 2) GTEST_SKIP() << "it needs two CPUs";
  }

  /// Runs `command` where that list of CPUs has another content. `before` may change its user or
  /// CPUs.
  [[nodiscard]] Launch where(const std::string& list, const std::string& cpus,
                             const std::vector<std::string>& before,
                             const std::vector<std::string>& command) const {
    write_whole(scratch_ / list, cpus + "\n");
    std::vector<std::string> words{
        "unshare",
        "--mount",
        "sh",
        "-ec",
        R"(mount --bind "$0" /sys/devices/system/cpu/"${0##*/}"; mount -t tmpfs none /sys/fs/cgroup
           [ -z "$CPUSET" ] || { set=/sys/fs/cgroup$(cat /proc/self/cpuset); mkdir -p "$set"; echo "$CPUSET" >"$set/cpuset.cpus.effective"; }
           exec "$@")",
        scratch_ / list};
    words.insert(words.end(), before.begin(), before.end());
    words.insert(words.end(), {"env", concat("LD_PRELOAD=", shim_, ":", preload_)});
    words.insert(words.end(), command.begin(), command.end());
    return profiled(words, out_,
                    {{"LD_PRELOAD", ""}, {"SIDEBAND_BPF", "auto"}, {"SIDEBAND_HZ", ""}});
  }

  /// The MiB of rings that a service has, once it is ready.
  [[nodiscard]] double ring_mebibytes(const Launch& launch) const {
    Process service{launch};
    EXPECT_EQ(service.read_line(), "ready");
    double bytes = 0;
    for (const MemoryArea& area :
         read_memory_areas(concat("/proc/", std::to_string(service.pid()), "/maps"))) {
      if (area.path.ends_with("[perf_event]")) bytes += static_cast<double>(area.end - area.start);
    }
    service.ask("work");
    EXPECT_EQ(service.finish().status, 0);
    EXPECT_GT(Recording{out_}.count("workload::before"), 10);
    return bytes / (1U << 20U);
  }

  const std::string first_ = std::to_string(raw(online_cpus().front()));
  const std::string last_ = std::to_string(raw(online_cpus().back()));
  Scratch scratch_;
  std::string out_ = scratch_ / "out";
  std::string shim_ = scratch_.copy_in(workload_path("libmany_cpus.so"));
  std::string preload_ = scratch_.copy_in(preload_path());
  std::string host_ = scratch_.copy_in(workload_path("host"));
};

TEST_F(Machines, CpuThatAContainerLeavesOutOfItsListIsSampled) {
  ASSERT_EQ(run(where("online", first_, {"taskset", "-c", last_}, {host_, "exit0"})).status, 0);
  EXPECT_GT(Recording{out_}.millis("workload::before"), 250);
}

TEST_F(Machines, ManyCpusAndTheUsualLimitOfDescriptorsGiveWholeStacks) {
  Launch launch = where("online", "0-383", {}, {workload_path("shares"), "1.5"});
  launch.limits[RLIMIT_NOFILE] = 1024;
  const Outcome outcome = run(launch);
  EXPECT_EQ(outcome.err, "");
  const Recording recording{out_};
  EXPECT_EQ(recording.health().bpf, "host");
  EXPECT_GT(recording.millis("workload::"), 1200) << recording.describe();
  EXPECT_GT(recording.whole(), 98) << recording.describe();
}

TEST_F(Machines, RingsOfALargeMachineStaySmall) {
  EXPECT_THAT(ring_mebibytes(where("online", "0-63", {}, {host_, "serve"})), AllOf(Gt(0), Lt(22)));
  Launch contained = where("online", "0-63", {}, {host_, "serve"});
  contained.environment["CPUSET"] = concat(first_, "-", last_);
  EXPECT_LT(ring_mebibytes(contained), 5 + 1.01 * static_cast<double>(online_cpus().size()));
}

TEST_F(Machines, MostOfTheLimitOfLockedMemoryIsLeftToTheApplication) {
  for (const char* const cpus : {"0-15", "0-63"}) {
    fs::remove_all(out_);
    Launch launch = where("online", cpus,
                          {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
                           "--inh-caps=+perfmon", "--ambient-caps=+perfmon"},
                          {host_, "serve"});
    launch.limits[RLIMIT_MEMLOCK] = 8U << 20U;
    EXPECT_THAT(ring_mebibytes(launch), AllOf(Gt(0), Lt(4))) << cpus;
    EXPECT_EQ(Recording{out_}.health().bpf, "host") << cpus;
  }
}

TEST_F(Machines, IsolatedCpuIsSampledOnlyWhileTheServiceRunsThere) {
  Launch launch = where("isolated", last_, {"taskset", "-c", last_},
                        {workload_path("tasks"), "children", "0.6"});
  launch.environment["QUIET_CPU"] = first_;
  EXPECT_EQ(run(launch).status, 128 + SIGABRT) << "the other CPUs are interrupted";
  launch.environment["QUIET_CPU"] = last_;
  EXPECT_EQ(run(launch).status, 0);
  const Recording recording{out_};
  EXPECT_EQ(recording.health().arrangement, "cpus");
  EXPECT_GT(recording.millis("workload::task"), 350);
}

}  // namespace
}  // namespace sideband::test
