// Settings change while a service runs, and no sample is lost or wrongly weighted.

#include <atomic>
#include <thread>

#include "sideband/agent.hpp"
#include "sideband/sideband.h"
#include "support/samples.hpp"
#include "support/served.hpp"

namespace sideband::test {
namespace {

class Changes : public Served {
 protected:
  void set(std::vector<std::string> settings) const {
    settings.insert(settings.begin(), "set");
    const Outcome outcome = control(std::move(settings));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  void change_rates_under_load(Variables environment) {
    environment.insert({{"SIDEBAND_LISTEN", socket_}, {"SIDEBAND_HZ", "199"}});
    Process& service = start(environment);
    std::atomic<bool> done{false};
    const std::jthread asker{[&] {
      service.ask("work 1.2");
      done = true;
    }};
    for (int round = 0; !done; ++round) {
      set({round % 2 == 0 ? "hz=999" : "hz=199"});
      ::usleep(100'000);
    }
    service.finish();
    const Samples all{out_};
    for (const char* const function : {"in_parent", "in_worker"})
      EXPECT_THAT(all.with(function).millis(), near(1200, 100, stolen_.millis())) << all.describe();
    EXPECT_THAT(all.health().samples_lost, IsEmpty());
  }
};

TEST_P(Changes, RateChangesUnderLoadAndTheTotalStays) { change_rates_under_load({}); }

TEST_P(Changes, RateChangesOnWholeCpusToo) {
  change_rates_under_load(
      {{"SIDEBAND_ARRANGEMENT", GetParam() == User::root ? "cpus" : "threads"}});
}

TEST_P(Changes, NewRateReachesTheChildAndEndsInTime) {
  Process& service = start({{"SIDEBAND_LISTEN", socket_}, {"SIDEBAND_HZ", "1"}});
  set({"HZ= 100Hz", "--for", "2s"});
  service.ask("work 0.5");
  EXPECT_EQ(metric("sideband_sample_rate_hertz"), 100);
  EXPECT_TRUE(eventually([&] { return metric("sideband_sample_rate_hertz") == 1; }));
  service.finish();
  EXPECT_THAT(static_cast<double>(Samples{out_}.with("in_worker").count()),
              near(50, 15, stolen_.millis() / 10));
}

TEST_P(Changes, KindsComeAndGoInTheWholeTree) {
  Process& service = start({{"SIDEBAND_LISTEN", socket_}});
  const auto work = [&](const char* leak) {
    ::usleep(200'000);  // The child follows a moment later.
    service.ask(leak);
    service.ask("contend");
  };
  work("leak 16");
  set({"heap=on", "locks=on", "off-cpu=on"});
  work("leak 32");
  set({"hz=49", "heap=1M"});
  EXPECT_THAT(control({}).out, HasSubstr("hz=49\noff_cpu=on\nheap=1048576\nlocks=on\n"));
  set({"heap=off", "locks=off", "off_cpu=off"});
  work("leak 64");
  set({"locks=on"});
  work("leak 128");
  service.finish();

  EXPECT_EQ((Samples{out_, BatchKind::alloc}.with("workload::leak").millis() * 1e6), 32 << 20);
  EXPECT_EQ((Samples{out_, BatchKind::lock_holder}.with("workload::hold").count()), 2);
  EXPECT_GT((Samples{out_, BatchKind::off_cpu}.millis()), 200);
  EXPECT_THAT(run_tool({"report", "--type", "heap", out_}).out,
              AllOf(HasSubstr("32.0 MiB"), HasSubstr("are missing")));
}

TEST_P(Changes, ChangeThatCannotBeMadeSaysWhy) {
  start({{"SIDEBAND_LISTEN", socket_}, {"SIDEBAND_SAMPLER", "timer"}});
  for (int round = 0; round < 2; ++round)
    EXPECT_THAT(control({"set", "off_cpu=on"}).err, HasSubstr("it needs perf events"));
  set({"hz=50"});
  EXPECT_THAT(control({"set", "hz=0"}).err, HasSubstr("from 1 to 10000"));
  EXPECT_EQ(control({"set", "hz=5", "--for", "2d"}).status, 2);
  EXPECT_THAT(run_tool({"control", "unix:" + scratch_ / "none"}).err, HasSubstr("cannot reach"));
}

INSTANTIATE_TEST_SUITE_P(Users, Changes, Values(User::root, User::ordinary), &user_name);

TEST(ControlApi, ChangesSettingsFromCppAndC) {
  const Scratch scratch;
  {
    const auto agent =
        Agent::start({.dir = scratch / "cpp", .bpf = BpfMode::off, .log = LogLevel::off});
    ASSERT_TRUE(agent) << agent.error().message;
    EXPECT_EQ(agent->change({.hz = 0}).error().code, EINVAL);
    EXPECT_TRUE(agent->change({.hz = 499}));
    EXPECT_TRUE(agent->flush());
    EXPECT_EQ(agent->health().rate_asked, 499U);
  }
  EXPECT_EQ(sideband_change("SIDEBAND_HZ=7", 0, nullptr, 0), ESRCH);
  ASSERT_EQ(sideband_start(("SIDEBAND_BPF=off\nSIDEBAND_DIR=" + scratch / "c").c_str(), nullptr, 0),
            0);
  EXPECT_EQ(sideband_change("SIDEBAND_DIR=elsewhere", 0, nullptr, 0), EINVAL);
  EXPECT_EQ(sideband_change("SIDEBAND_HZ=7", 60, nullptr, 0), 0);
  sideband_stop();
  EXPECT_EQ(Recording{scratch / "c"}.health().rate_asked, 7U);
}

}  // namespace
}  // namespace sideband::test
