#include <filesystem>
#include <iostream>
#include <map>
#include <sstream>
#include <string>

#include "support/samples.hpp"
#include "support/servers.hpp"

namespace sideband::test {
namespace {

class OffCpu : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(bpf); }

  [[nodiscard]] Launch workload(const std::string& name,
                                std::map<std::string, std::string> environment = {}) const {
    environment.insert(
        {{"SIDEBAND_OFF_CPU", "on"}, {"SIDEBAND_HZ", "99"}, {"SIDEBAND_INTERVAL", "300ms"}});
    return profiled({scratch_.copy_in(workload_path("waits")), name}, out_, environment);
  }

  Samples record(const Launch& launch) {
    const Outcome outcome = run(launch);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::istringstream lines{outcome.out};
    for (std::string function; lines >> function;) lines >> true_micros_[function];
    return Samples{out_, BatchKind::off_cpu};
  }

  void expect_time(const Samples& found, const std::string& function) {
    const double expected = true_micros_.at(function) / 1000;
    std::cout << function << ": " << found.millis() << " ms for a true " << expected << "\n";
    EXPECT_THAT(found.millis(), AllOf(Ge(0.9 * expected - stolen_.millis()), Le(1.1 * expected)))
        << found.describe();
  }

  StolenTime stolen_;
  Scratch scratch_;
  std::string out_ = scratch_ / "out";
  std::map<std::string, double> true_micros_;
};

TEST_F(OffCpu, LockSleepAndSocketHaveTheirTimesStacksAndLabels) {
  const Samples all = record(workload("known"));
  for (const std::string kind : {"lock", "sleep", "socket"}) {
    expect_time(all.with("workload::on_" + kind, {{"route", "/" + kind}, {"wait", "blocked"}}),
                "on_" + kind);
  }
  EXPECT_EQ(all.with(";main;workload::known(int);workload::on_sleep(unsigned int);usleep;")
                .with(";do_nanosleep;")
                .count(),
            1)
      << all.describe();
  EXPECT_EQ(all.with("[truncated]").with("workload::").count(), 0);
  EXPECT_EQ(all.with("", {{"thread_name", "sideband-cap"}, {"wait", "blocked"}}).count(), 0);
  EXPECT_GT(read_stored(out_).batches.size(), 4U) << "so waits were split between batches";
  EXPECT_THAT(run_tool({"report", out_}).out, Not(HasSubstr("sideband_waits (id")));
}

TEST_F(OffCpu, TimeNamespaceChangesNothing) {
  SIDEBAND_NEEDS(time_namespace);
  const Launch plain = workload("known", {{"LD_PRELOAD", ""}});
  for (const std::string offset : {"--monotonic=100000", "--monotonic=-3"}) {
    std::filesystem::remove_all(out_);
    Launch launch = plain;
    launch.command.insert(launch.command.begin(),
                          {"unshare", "--time", offset, "--boottime=777", "--fork", "env",
                           "LD_PRELOAD=" + preload_path()});
    expect_time(record(launch).with("workload::on_sleep", {{"route", "/sleep"}}), "on_sleep");
  }
}

TEST_F(OffCpu, PreemptionIsToldFromBlocking) {
  const Samples contending = record(workload("preempted")).with("workload::contend");
  expect_time(contending.with("", {{"wait", "preempted"}}), "contend");
  EXPECT_LT(contending.with("", {{"wait", "blocked"}}).millis(), contending.millis() / 20);
}

TEST_F(OffCpu, ThreadThatSwitchesOftenHasFewStacksTrueTotalsAndItsRareWaits) {
  const Samples all = record(workload("busy"));
  expect_time(all.with("workload::on_sleep", {{"route", "/sleep"}}), "on_sleep");
  EXPECT_GT(all.count(), 40'000) << all.describe();
  EXPECT_LT(all.health().samples, all.count() / 10);
  // The thread's clock counts the switches themselves as time on the CPU.
  EXPECT_THAT(all.with("workload::on_socket").millis(),
              AllOf(Ge(0.7 * true_micros_["on_socket"] / 1000 - stolen_.millis()),
                    Le(1.5 * true_micros_["on_socket"] / 1000 + 100)))
      << all.describe();
}

TEST_F(OffCpu, WithoutPrivilegeOnlyLongWaitsHaveStacksAndItSaysSo) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  Launch launch = workload("known", {{"LD_PRELOAD", scratch_.copy_in(preload_path())}});
  launch.unprivileged = true;
  const Samples all = record(launch);
  for (const std::string kind : {"lock", "sleep", "socket"})
    expect_time(all.with("workload::on_" + kind, {{"route", "/" + kind}}), "on_" + kind);
  EXPECT_THAT(all.health().notes, Contains(HasSubstr("but no stacks")));
}

TEST_F(OffCpu, OlderKernelStillGivesStacksAndSaysWhatItMayMiss) {
  const Samples all = record(workload(
      "known", {{"LD_PRELOAD", concat(workload_path("libold_kernel.so"), ":", preload_path())}}));
  expect_time(all.with("workload::on_socket"), "on_socket");
  EXPECT_THAT(all.health().notes, Contains(HasSubstr("needs Linux 5.15")));
}

TEST_F(OffCpu, ServiceLabelsWithReservedKeysAreKeptBesideTheAgentsOwn) {
  const Samples waits = record(workload("preempted", {{"SIDEBAND_LABELS", "wait=x,probe=y"}}))
                            .with("workload::contend");
  ASSERT_GT(waits.with("", {{"wait", "preempted"}}).count(), 0) << waits.describe();
  const Samples::Labels renamed{{"label_wait", "x"}, {"label_probe", "y"}, {"probe", ""}};
  EXPECT_EQ(waits.with("", renamed).count(), waits.count()) << waits.describe();
  EXPECT_EQ(waits.with("", {{"wait", "x"}}).count(), 0);

  const Samples cpu = Samples{out_}.with("workload::contend");
  ASSERT_GT(cpu.count(), 10) << cpu.describe();
  EXPECT_EQ(cpu.with("", renamed).with("", {{"wait", ""}}).count(), cpu.count()) << cpu.describe();
}

TEST_F(OffCpu, ReachesOtherBackEndsUnderItsOwnType) {
  const Samples all = record(workload("known"));
  expect_time(all.with("workload::on_sleep"), "on_sleep");
  for (const std::string protocol : {"pyroscope", "otlp"}) {
    StandIn server{{"--protocol", protocol}};
    const Outcome outcome =
        run_tool({"upload", "--url", server.url(), "--protocol", protocol, out_});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    double nanos = 0;
    for (const nlohmann::json& profile : server.profiles())
      nanos += profile["labels"]["__name__"] == "off_cpu" ? profile["nanos"].get<double>() : 0;
    EXPECT_NEAR(nanos / 1e6, all.millis(), 0.001) << protocol;
  }
}

}  // namespace
}  // namespace sideband::test
