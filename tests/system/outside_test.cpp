// `sideband record` on programs that can have no agent, and on processes that are running already.

#include "sideband/detail/os/process_view.hpp"
#include "support/record_fixture.hpp"

namespace sideband::test {
namespace {

class Outside : public RecordFixture {
 protected:
  Launch attach(pid_t process) {
    return in_scratch({scratch_.copy_in(tool_path()), "record", "-o", out_, "--hz", "499", "-p",
                       std::to_string(process), "--duration", "400ms"});
  }

  static std::string status_of(pid_t process) {
    std::string fields;
    for (const char* const name : {"Threads", "SigBlk", "SigCgt", "VmSize", "TracerPid", "FDSize"})
      fields += read_field(concat("/proc/", std::to_string(process), "/status"), name) + ";";
    return fields;
  }
};

TEST_F(Outside, StaticMuslAndSanitizedProgramsRunAndAreProfiled) {
  for (const char* const compiler : {"gcc -static", "musl-gcc", "musl-gcc -static",
                                     "gcc -fsanitize=address", "clang -fsanitize=address"}) {
    SCOPED_TRACE(compiler);
    shell(concat(compiler, " -O2 $CHAIN -o chain"));
    expect_chain(record({"./chain"}));
    EXPECT_THAT(outcome_.err, Not(HasSubstr("warning")));
  }
}

TEST_F(Outside, EachDescendantCountsOnce) {
  shell("gcc -O2 -static $CHAIN -o static; gcc -O2 $CHAIN -o dynamic");
  for (const char* const script :
       {"./static; :", "./dynamic; :", "env ./static; :", "exec busybox sh -c ./static",
        "(./static &) | cat", "env -u LD_PRELOAD ./dynamic"}) {
    SCOPED_TRACE(script);
    expect_chain(record({"busybox", "sh", "-c", concat("sleep 0.1; ", script)}));
  }
  expect_chain(record({"sh", "-c", "sleep 0.1; (./static &) | cat"}));
}

TEST_F(Outside, ADaemonIsSaidToStayProfiled) {
  const Outcome outcome =
      run(in_scratch({tool_path(), "record", "-o", out_, "--", workload_path("forker"), "daemon"}));
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("the recording goes on"), Not(HasSubstr("nothing was"))));
  EXPECT_GT(Recording{out_}.count("workload::in_worker"), 0);
  record({workload_path("forker"), "compute"});
  EXPECT_THAT(outcome_.err, HasSubstr("recorded 1 file"));
}

TEST_F(Outside, ShortProgramsAreProfiledOrMissedAloud) {
  shell("gcc -O2 -static $CHAIN -o static");
  const std::string script = "sleep 0.1; for round in $(seq 80); do ./static 5; done";
  EXPECT_GT(record({"busybox", "sh", "-c", script}).millis(kChain), 250);
  const double seen = record({"sh", "-c", script + "; ./static 100"}).millis(kChain);
  EXPECT_TRUE(seen > 380 || outcome_.err.find("is not in the recording") != std::string::npos)
      << seen << outcome_.err;
}

TEST_F(Outside, RunningProcessIsProfiledAndLeftAsItWas) {
  shell("gcc -O2 $CHAIN -o chain");
  const Process chain{in_scratch({"./chain", "60000"})};
  ASSERT_TRUE(eventually([&] {
    return ProcessView{static_cast<TaskId>(chain.pid())}.cpu_time() > std::chrono::milliseconds{50};
  }));
  const std::string before = status_of(chain.pid());
  const Outcome outcome = run(attach(chain.pid()));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Recording recording{out_};
  EXPECT_GT(recording.count(kChain), 50);
  EXPECT_GT(recording.share(kChain), 95) << recording.describe();
  EXPECT_EQ(status_of(chain.pid()), before);
}

TEST_F(Outside, ChildInOtherNamespacesHasItsNames) {
  SIDEBAND_NEEDS(root);
  shell("gcc -O2 $CHAIN -o chain; mkdir private");
  Process container{in_scratch(
      {"unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec",
       "mount -t tmpfs none private; cp chain private; echo ready; private/chain 60000"})};
  ASSERT_EQ(container.read_line(), "ready");
  const Outcome outcome = run(attach(container.pid()));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Recording recording{out_};
  EXPECT_GT(recording.count(kChain), 50);
  EXPECT_GT(recording.share(kChain), 90) << recording.describe();
}

TEST_F(Outside, OrdinaryUserProfilesOnlyItsOwnAndIsToldWhy) {
  SIDEBAND_NEEDS(root);
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  shell("gcc -O2 $CHAIN -o chain");
  Launch chain = in_scratch({"./chain", "60000"});
  for (const bool is_own : {false, true}) {
    chain.unprivileged = is_own;
    const Process process{chain};
    ASSERT_TRUE(eventually([&] {
      return read_link(concat("/proc/", std::to_string(process.pid()), "/exe")).ends_with("chain");
    }));
    fs::remove(scratch_ / "sideband");
    Launch tool = attach(process.pid());
    tool.unprivileged = true;
    const Outcome outcome = run(tool);
    EXPECT_EQ(outcome.status, is_own ? 0 : 1) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(is_own ? "recorded 1 file" : "CAP_SYS_PTRACE"));
  }
  EXPECT_GT(Recording{out_}.count(kChain), 50);
}

}  // namespace
}  // namespace sideband::test
