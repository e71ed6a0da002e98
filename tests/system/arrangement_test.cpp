// Events on many threads, and when they move to whole CPUs.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <fstream>
#include <latch>
#include <mutex>
#include <thread>

#include "sideband/agent.hpp"
#include "support/agent_fixture.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

TEST_F(AgentApi, ThreadsPastTheDescriptorLimitAreReported) {
  config_.arrangement = Arrangement::threads;
  const rlimit limit{64 + 4 * std::thread::hardware_concurrency(), 1024};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  std::latch started{1};
  std::vector<std::jthread> threads(100);
  for (std::jthread& thread : threads) thread = std::jthread{[&] { started.wait(); }};
  const auto agent = Agent::start(config_);
  started.count_down();
  ASSERT_TRUE(agent) << agent.error().message;
  EXPECT_THAT(agent->health().notes, Contains(HasSubstr("are not sampled: raise RLIMIT_NOFILE")));
  EXPECT_TRUE(agent->flush());
}

TEST_F(AgentApi, FiveHundredThreadsUnderTheUsualLimitAreSampledOrReported) {
  config_.arrangement = Arrangement::threads;
  const rlimit limit{1024, 1024};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  std::latch started{1};
  std::mutex turn;
  std::vector<std::jthread> threads(500);
  for (std::jthread& thread : threads) {
    thread = std::jthread{[&] {
      started.wait();
      const std::lock_guard lock{turn};
      workload::burn(0.003);
    }};
  }
  std::jthread churn{[](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::jthread{[] { ::usleep(100); }}.join();
  }};
  const auto agent = Agent::start(config_);
  churn = {};
  std::vector<std::ifstream> files(900);
  for (std::ifstream& file : files) file.open("/dev/null");
  started.count_down();
  threads.clear();
  ASSERT_TRUE(agent && agent->flush()) << agent.error().message;
  EXPECT_TRUE(files.back().is_open());
  const Health health = agent->health();
  EXPECT_THAT(health.notes, Contains(HasSubstr("are not sampled")));
  EXPECT_GT(health.samples, 50U);
  EXPECT_LT(static_cast<double>(health.samples),
            1.05 * static_cast<double>(visible_cpu(health).count()) / 1e6 + stolen_.millis());
  EXPECT_THAT(Recording{scratch_.path()}.describe(), HasSubstr("of CPU time has no samples"));
}

TEST_F(AgentApi, TooManyThreadsGetEventsOnWholeCpusAndOtherProcessesStayOut) {
  SIDEBAND_NEEDS(bpf);
  const rlimit limit{128 + 4 * std::thread::hardware_concurrency(), 1024};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  std::latch started{1};
  std::vector<std::jthread> threads(200);
  for (std::jthread& thread : threads) thread = std::jthread{[&] { started.wait(); }};
  const auto agent = Agent::start(config_);
  started.count_down();
  ASSERT_TRUE(agent) << agent.error().message;
  Process other{{{workload_path("host"), "burn"}}};
  main_work();
  other.finish();
  ASSERT_TRUE(agent->flush());
  EXPECT_EQ(agent->health().arrangement, "cpus");
  EXPECT_THAT(agent->health().notes, IsEmpty());
  const Recording recording{scratch_.path()};
  EXPECT_THAT(static_cast<double>(recording.count("main_work")), near(200, 30, stolen_.millis()));
  EXPECT_LT(
      static_cast<double>(recording.count(";")),
      1.1e-6 * static_cast<double>(visible_cpu(recording.health()).count()) + stolen_.millis());
}

TEST_F(AgentApi, ChurningThreadsMoveItToWholeCpusWithoutAGapOrAnOverlap) {
  SIDEBAND_NEEDS(bpf);
  const auto agent = Agent::start(config_);
  ASSERT_TRUE(agent) << agent.error().message;
  EXPECT_EQ(agent->health().arrangement, "threads");
  std::atomic<int> rounds{0};
  std::jthread steady{[&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++rounds) main_work();
  }};
  while (rounds < 14) std::jthread{[] {}}.join();
  steady = {};
  ASSERT_TRUE(agent->flush());
  EXPECT_EQ(agent->health().arrangement, "cpus");
  EXPECT_THAT(static_cast<double>(Recording{scratch_.path()}.count("main_work")),
              near(200.0 * rounds, 16.0 * rounds, stolen_.millis()));
}

[[noreturn]] void churn_and_exit_well_if_on_threads(const Agent& agent) {
  for (const auto end = now() + std::chrono::seconds{3}; now() < end;) std::jthread{[] {}}.join();
  const bool sampled = agent.flush() && agent.health().samples > 100;
  ::_exit(sampled && agent.health().arrangement == "threads" ? 0 : 3);
}

[[noreturn]] void churn_under_a_killing_filter(const Config& config) {
  const auto agent = Agent::start(config);
  std::array<sock_filter, 4> code{{{BPF_LD | BPF_ABS, 0, 0, 0},
                                   {BPF_JMP | BPF_JEQ, 0, 1, SYS_bpf},
                                   {BPF_RET, 0, 0, SECCOMP_RET_KILL_PROCESS},
                                   {BPF_RET, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog filter{code.size(), code.data()};
  if (!agent ||
      ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) != 0)
    ::_exit(2);
  churn_and_exit_well_if_on_threads(*agent);
}

TEST_F(AgentApi, StaysOnThreadsUnderALaterSeccompFilter) {
  SIDEBAND_NEEDS(bpf);
  EXPECT_EXIT(churn_under_a_killing_filter(config_), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace sideband::test
