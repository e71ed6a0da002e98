// Applications that give up privileges, and containers.

#include "sideband/detail/os/procfs.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Dropping : public TestWithParam<std::string> {
 protected:
  void SetUp() override {
    SIDEBAND_NEEDS(root);
    fs::permissions(out_.path(), fs::perms::all);
  }

  /// The different credentials among the threads that run user code.
  static std::set<std::string> credentials_in(const std::string& pid) {
    std::set<std::string> found;
    for (const std::string& thread : files_in("/proc/" + pid + "/task")) {
      const std::string status = read_whole(thread + "/status");
      if (status.empty() || find_field(status, "Name").starts_with("iou-")) continue;
      found.insert(concat(find_field(status, "Uid"), " ", find_field(status, "Gid"), " ",
                          find_field(status, "CapPrm"), " ", find_field(status, "CapEff")));
    }
    return found;
  }

  /// The descriptors and mappings that show kernel addresses or other processes.
  static int kernel_objects_in(const std::string& pid) {
    int count =
        read_whole("/proc/" + pid + "/maps").find("perf_event") != std::string::npos ? 1 : 0;
    for (const std::string& thread : files_in("/proc/" + pid + "/task")) {
      for (const std::string& fd : files_in(thread + "/fd")) {
        std::error_code gone;
        const std::string target = fs::read_symlink(fd, gone);
        count += Value(target, AnyOf(HasSubstr("perf_event"), HasSubstr(":bpf"))) ? 1 : 0;
      }
    }
    return count;
  }

  Scratch out_;
};

TEST_P(Dropping, NeverAbortsAndOurThreadsFollow) {
  std::vector<std::string> command{workload_path("dropper")};
  for (const std::string_view step : split(GetParam(), ' ')) command.emplace_back(step);
  Process service{profiled(command, out_.path(), {{"SIDEBAND_BPF", "auto"}})};
  const std::string pid = service.read_line();
  ASSERT_NE(pid, "") << service.finish().status;
  EXPECT_TRUE(eventually([&] {
    return files_in("/proc/" + pid + "/task").size() > 1 && credentials_in(pid).size() == 1;
  })) << PrintToString(credentials_in(pid));
  // Where only a child drops them, the agent keeps its own.
  if (!GetParam().starts_with("fork")) {
    EXPECT_TRUE(eventually([&] {
      return service.errors().find("with timers") != std::string::npos;
    })) << service.errors();
    EXPECT_EQ(kernel_objects_in(pid), 0);
  }
  EXPECT_EQ(service.finish().status, 0);
  EXPECT_GT(Recording{out_.path()}.millis("workload::after_the_drop"), 300);
}

TEST_F(Dropping, RecordingAndNamesGoOnThoughTheNewUserCannotOpenTheProgram) {
  const Scratch closed;
  const std::string program = closed.copy_in(workload_path("dropper"));
  fs::permissions(program, fs::perms::owner_all);
  fs::permissions(closed.path(), fs::perms::owner_all);
  EXPECT_EQ(run(profiled({program, "wait", "setuid", "wait", "wait"}, out_.path())).status, 0);
  const Recording recording{out_.path()};
  EXPECT_GT(recording.millis(";main;workload::after_the_drop"), 300) << recording.describe();
  EXPECT_THAT(recording.health().unsampled, Contains(Field(&UnsampledCpu::reason, "restarting")));
  EXPECT_THAT(files_in(out_.path()), SizeIs(1));
  EXPECT_EQ(read_stored(out_.path()).batches.back().extension->health.sampler, "timer");
}

TEST_F(Dropping, ListenerAndLogFileFollowToo) {
  const Scratch other;
  fs::permissions(other.path(), fs::perms::all);
  Process service{profiled(
      {workload_path("dropper"), "no-capabilities", "wait"}, out_.path(),
      {{"SIDEBAND_LISTEN", "unix:" + other / "socket"}, {"SIDEBAND_LOG_FILE", other / "log"}})};
  const std::string pid = service.read_line();
  std::set<std::string> names;
  EXPECT_TRUE(eventually([&] {
    names.clear();
    for (const std::string& thread : files_in("/proc/" + pid + "/task"))
      names.insert(read_whole(thread + "/comm"));
    return Value(names, IsSupersetOf({"sideband-http\n", "sideband-file\n"})) &&
           credentials_in(pid).size() == 1;
  })) << PrintToString(names)
      << PrintToString(credentials_in(pid));
  EXPECT_EQ(service.finish().status, 0);
}

TEST_F(Dropping, EventsStayOpenIfThatIsAskedFor) {
  Process service{profiled({workload_path("dropper"), "setuid", "wait"}, out_.path(),
                           {{"SIDEBAND_KEEP_EVENTS", "on"}})};
  EXPECT_GT(kernel_objects_in(service.read_line()), 0);
  EXPECT_EQ(service.finish().status, 0);
  const Recording recording{out_.path()};
  EXPECT_EQ(recording.health().sampler, "perf");
  EXPECT_GT(recording.count("workload::after_the_drop"), 350);
}

INSTANTIATE_TEST_SUITE_P(Steps, Dropping,
                         Values("no-capabilities", "no-capabilities nobody-is-refused",
                                "setgid setuid root-is-refused",
                                "keepcaps setuid only-setgid setgid root-is-refused",
                                "there-and-back there-and-back setuid-in-thread root-is-refused",
                                "away-in-thread-and-back no-capabilities nobody-is-refused",
                                "fork keepcaps setuid only-setgid setgid wait",
                                "fork wait keepcaps setuid only-setgid setgid"),
                         [](const auto& test) { return std::to_string(test.index); });

TEST(Confinement, WorkerMayDropAfterMainHasExited) {
  SIDEBAND_NEEDS(root);
  const Scratch scratch;
  EXPECT_EQ(run(profiled({workload_path("dropper"), "drop-after-main"}, scratch.path())).status, 0);
  EXPECT_THAT(read_stored(scratch.path()).batches, Not(IsEmpty())) << "the agent ran";
}

TEST(Confinement, AfterChrootRecordingsGoWhereTheyWent) {
  SIDEBAND_NEEDS(root);
  const Scratch scratch;
  const Scratch jail;
  EXPECT_EQ(run(profiled({workload_path("dropper"), jail.path()}, scratch / "out")).status, 0);
  EXPECT_GT(Recording{scratch / "out"}.count(";main;workload::after_the_drop"), 350);
  EXPECT_THAT(files_in(jail.path()), IsEmpty());
}

TEST(Confinement, FirstProcessesOfPidNamespacesShareAFolder) {
  SIDEBAND_NEEDS(root);
  const Scratch scratch;
  for (const char* const sampler : {"perf", "timer"}) {
    for (const char* const procfs : {"--mount-proc", "--mount"}) {
      Launch launch =
          profiled({"unshare", "--pid", "--fork", procfs, "env", "LD_PRELOAD=" + preload_path(),
                    workload_path("host"), "burn"},
                   scratch / sampler, {{"SIDEBAND_SAMPLER", sampler}, {"LD_PRELOAD", ""}});
      EXPECT_EQ(run(launch).status, 0);
    }
    const Recording recording{scratch / sampler};
    EXPECT_THAT(files_in(scratch / sampler), SizeIs(2));
    EXPECT_THAT(recording.merged().processes, ElementsAre(Field(&tool::ProcessName::pid, 1U)));
    EXPECT_GT(recording.share(";main;workload::before"), 70) << recording.describe();
    EXPECT_GT(recording.health().sampled_cpu, std::chrono::milliseconds{500});
  }
}

}  // namespace
}  // namespace sideband::test
