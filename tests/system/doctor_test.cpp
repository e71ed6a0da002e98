#include <sys/syscall.h>

#include <nlohmann/json.hpp>

#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Doctor : public Test {
 protected:
  /// "WORKS: DETAIL" for each check, and the sampler.
  std::map<std::string, std::string> examine(int expected_status = 0) const {
    const Outcome outcome = run(launch_);
    EXPECT_EQ(outcome.status, expected_status) << outcome.err;
    const auto report = nlohmann::json::parse(outcome.out);
    std::map<std::string, std::string> found{{"sampler", report["sampler"].dump()}};
    for (const auto& [name, check] : report["checks"].items()) {
      found[name] =
          concat(check["works"].get<std::string>(), ": ", check["detail"].get<std::string>());
    }
    return found;
  }

  Scratch scratch_;
  Launch launch_{{scratch_.copy_in(tool_path()), "doctor", "--json"}};
};

TEST_F(Doctor, RootHasEverything) {
  SIDEBAND_NEEDS(bpf);
  auto found = examine();
  for (const char* const name : {"settings", "perf", "locked_memory", "kernel_time", "timer",
                                 "kernel_names", "host_bpf", "bpf_lines", "whole_cpus"}) {
    EXPECT_EQ(found[name], "yes: ") << name;
  }
  EXPECT_THAT(run_tool({"doctor"}).out, EndsWith("An agent would sample with perf events here.\n"));
}

TEST_F(Doctor, NamesTheCapabilityThatAnOrdinaryUserLacksInTheAgentsWords) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  launch_.unprivileged = true;
  auto found = examine();
  EXPECT_THAT(found["kernel_time"],
              AllOf(StartsWith("no"), HasSubstr("paranoid is 2"), HasSubstr("CAP_PERFMON")));
  EXPECT_THAT(found["kernel_names"], HasSubstr("CAP_SYSLOG"));
  EXPECT_THAT(found["whole_cpus"], AllOf(StartsWith("no"), HasSubstr("CAP_BPF")));
  EXPECT_THAT(found["bpf_lines"], HasSubstr("CAP_SYS_ADMIN"));
  Launch agent =
      profiled({"true"}, scratch_ / "out", {{"LD_PRELOAD", scratch_.copy_in(preload_path())}});
  agent.unprivileged = true;
  EXPECT_THAT(run(agent).err, HasSubstr(found["kernel_time"].substr(4)));
}

TEST_F(Doctor, NamesSeccompAndFailsOnlyIfNothingSamples) {
  launch_.denied_calls = {SYS_perf_event_open, SYS_io_uring_setup};
  auto found = examine();
  EXPECT_THAT(found["perf"], AllOf(StartsWith("no"), HasSubstr("seccomp")));
  EXPECT_THAT(found["io_uring"], StartsWith("no"));
  EXPECT_EQ(found["sampler"], "\"timer\"");
  launch_.denied_calls.push_back(SYS_timer_create);
  EXPECT_THAT(examine(1)["timer"], StartsWith("no: timer_create"));
}

TEST_F(Doctor, NamesWrongSettings) {
  launch_.environment = {{"SIDEBAND_HZ", "0"}};
  EXPECT_THAT(examine(1)["settings"], HasSubstr("SIDEBAND_HZ"));
  launch_.environment = {{"SIDEBAND_DIR", launch_.command[0] + "/below"}};
  EXPECT_THAT(examine(1)["settings"], HasSubstr("Not a directory"));
}

}  // namespace
}  // namespace sideband::test
