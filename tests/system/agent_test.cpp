// The public API, in this process.

#include "sideband/agent.hpp"

#include <sys/epoll.h>
#include <sys/wait.h>

#include <atomic>
#include <latch>
#include <mutex>
#include <thread>

#include "support/agent_fixture.hpp"
#include "support/servers.hpp"
#include "workloads/burn.hpp"

namespace sideband::test {
namespace {

WORKLOAD_FUNCTION void old_thread_work() { workload::burn(0.02); }
WORKLOAD_FUNCTION void new_thread_work() { workload::burn(0.05); }

TEST_F(AgentApi, FlushWritesABatchAndHealthSumsThem) {
  const auto agent = Agent::start(config_);
  ASSERT_TRUE(agent) << agent.error().message;
  EXPECT_EQ(agent->health().sampler, "perf");
  for (std::uint64_t round = 1; round <= 2; ++round) {
    main_work();
    ASSERT_TRUE(agent->flush());
    const Recording recording{scratch_.path()};
    EXPECT_EQ(recording.merged().batches, round);
    EXPECT_GT(recording.count("main_work"), 170 * round);
    EXPECT_EQ(agent->health().samples, recording.health().samples);
  }
}

TEST_F(AgentApi, FlushWaitsForTheUploadAndTellsItsFate) {
  StandIn server;
  config_.dir.clear();
  config_.url = server.url();
  config_.interval = std::chrono::hours{1};
  const auto agent = Agent::start(config_);
  ASSERT_TRUE(agent) << agent.error().message;
  EXPECT_TRUE(agent->flush());
  EXPECT_THAT(server.statuses(), ElementsAre(200));
  server.tell("script 400 503");
  EXPECT_THAT(agent->flush().error().message, HasSubstr("status 400"));
  EXPECT_THAT(agent->flush().error().message, HasSubstr("status 503"));
  EXPECT_TRUE(agent->flush());
  const UploadHealth uploads = agent->health().uploads;
  EXPECT_EQ(uploads.delivered, 3U);
  EXPECT_EQ(uploads.failed_tries, 1U);
  EXPECT_EQ(count_of(uploads.dropped, "refused"), 1U);
}

TEST_F(AgentApi, SamplesThreadsFromBeforeAndAfterTheStart) {
  std::latch started{1};
  std::mutex turn;  // The agent is not optimized here, and forty busy threads would starve it.
  std::vector<std::jthread> threads(40);
  for (std::jthread& thread : threads) {
    thread = std::jthread{[&] {
      started.wait();
      const std::lock_guard lock{turn};
      old_thread_work();
      std::jthread{&new_thread_work}.join();
    }};
  }
  const auto agent = Agent::start(config_);
  started.count_down();
  threads.clear();
  ASSERT_TRUE(agent && agent->flush());
  // Each thread leaves up to one period on each CPU unsampled.
  const Recording recording{scratch_.path()};
  EXPECT_THAT(static_cast<double>(recording.count("old_thread_work")),
              near(780, 100, stolen_.millis()))
      << recording.describe();
  EXPECT_THAT(static_cast<double>(recording.count("new_thread_work")),
              near(1980, 150, stolen_.millis()));
}

TEST_F(AgentApi, ThreadsBornDuringTheStartAreCountedOnce) {
  std::latch started{1};
  std::mutex turn;
  std::atomic<bool> spawning{true};
  std::latch first_spawned{1};
  std::vector<std::jthread> threads;
  std::jthread spawner{[&] {
    while (spawning && threads.size() < 100) {
      threads.emplace_back([&] {
        started.wait();
        const std::lock_guard lock{turn};
        old_thread_work();
      });
      if (threads.size() == 1) first_spawned.count_down();
      std::this_thread::sleep_for(std::chrono::microseconds{200});
    }
  }};
  first_spawned.wait();
  const auto agent = Agent::start(config_);
  spawning = false;
  spawner.join();
  const auto expected = static_cast<double>(threads.size()) * 19.5;
  started.count_down();
  threads.clear();
  ASSERT_TRUE(agent && agent->flush());
  EXPECT_THAT(static_cast<double>(Recording{scratch_.path()}.count("old_thread_work")),
              near(expected, expected * 0.12 + 3, stolen_.millis()));
}

TEST_F(AgentApi, SecondStartFailsUntilTheFirstHasStopped) {
  {
    const auto first = Agent::start(config_);
    ASSERT_TRUE(first);
    const auto second = Agent::start(config_);
    ASSERT_FALSE(second);
    EXPECT_THAT(second.error().message, HasSubstr("already running"));
    EXPECT_FALSE(Agent::start(config_));
  }
  EXPECT_TRUE(Agent::start(config_));
}

TEST_F(AgentApi, WrongConfigIsNamed) {
  EXPECT_THAT(Agent::start({}).error().message, HasSubstr("SIDEBAND_DIR"));
  config_.hz = 0;
  EXPECT_THAT(Agent::start(config_).error().message, HasSubstr("Config::hz"));
  ::setenv("SIDEBAND_INTERVAL", "soon", 1);
  EXPECT_THAT(Agent::start(Config::from_env()).error().message,
              HasSubstr("SIDEBAND_INTERVAL=\"soon\""));
  ::unsetenv("SIDEBAND_INTERVAL");
}

TEST_F(AgentApi, CallbackGetsMessagesAndFlushGetsTheCause) {
  std::mutex mutex;
  std::string messages;
  config_.dir = "/dev/null/recordings";
  config_.log = LogLevel::warn;
  config_.log_callback = [&](LogLevel /*level*/, std::string_view message) {
    const std::lock_guard lock{mutex};
    messages += message;
    throw std::runtime_error{"the agent survives this"};
  };
  {
    const auto agent = Agent::start(config_);
    ASSERT_TRUE(agent);
    EXPECT_EQ(agent->flush().error().code, ENOTDIR);
  }
  EXPECT_THAT(messages, HasSubstr("cannot write to /dev/null/recordings"));
}

TEST_F(AgentApi, NoCallbackBeginsAfterTheDestructor) {
  const auto calls = std::make_shared<std::atomic<int>>(0);
  const auto proceed = std::make_shared<std::latch>(1);
  config_.log = LogLevel::warn;
  config_.warnings = {"first", "second"};
  config_.log_callback = [calls, proceed](LogLevel /*level*/, std::string_view /*message*/) {
    ++*calls;
    proceed->wait();
  };
  EXPECT_TRUE(Agent::start(config_));
  proceed->count_down();
  EXPECT_TRUE(eventually([] { return files_in("/proc/self/task").size() == 1; }));
  EXPECT_EQ(*calls, 1);
}

TEST_F(AgentApi, ThreadMayBeCancelledWhileItFlushes) {
  const auto agent = Agent::start(config_);
  ASSERT_TRUE(agent);
  std::thread flusher{[&] {
    while (agent->flush()) ::pthread_testcancel();
  }};
  EXPECT_TRUE(eventually([&] { return read_stored(scratch_.path()).batches.size() > 2; }));
  ::pthread_cancel(flusher.native_handle());
  flusher.join();
  EXPECT_TRUE(agent->flush());
}

TEST_F(AgentApi, LossesOutliveTheBatchesThatWereToReportThem) {
  config_.max_disk = 14336;
  const auto agent = Agent::start(config_);
  ASSERT_TRUE(agent);
  for (int round = 0; round < 3; ++round) {
    workload::repeat_for(1.2, [] { read_stored(source_path("tests/data/format-1.sband")); });
    ASSERT_EQ(agent->flush().error().code, EFBIG);
  }
  ASSERT_TRUE(eventually([&] { return agent->flush().has_value(); }));
  const Health written = Recording{scratch_.path()}.health();
  const Health sum = agent->health();
  EXPECT_GT(count_of(written.samples_lost, "write_failed"), 3000U);
  EXPECT_EQ(total(written.samples_lost), total(sum.samples_lost));
  EXPECT_EQ(written.samples + count_of(sum.samples_lost, "write_failed"), sum.samples);
}

TEST_F(AgentApi, InAFollowedChildItReachesTheAgentOfTheTree) {
  for (const SamplerMode sampler : {SamplerMode::perf, SamplerMode::timer}) {
    const Scratch out;
    config_.dir = out.path();
    config_.sampler = sampler;
    std::optional agent{Agent::start(config_)};
    ASSERT_TRUE(*agent);
    const pid_t child = ::fork();
    if (child == 0) {
      main_work();
      if (!(*agent)->flush() || Recording{out.path()}.millis("main_work") < 150) ::_exit(1);
      if ((*agent)->health().sampled_cpu < std::chrono::milliseconds{150}) ::_exit(2);
      if (Agent::start(config_).error().code != EALREADY) ::_exit(3);
      // From here on it has an agent of its own, and must not be counted by both.
      agent.reset();
      config_.dir = out / "child";
      const auto own = Agent::start(config_);
      new_thread_work();
      ::_exit(own && own->flush() ? 0 : 4);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_GT(Recording{out / "child"}.millis("new_thread_work"), 30);
    fs::remove_all(out / "child");
    ASSERT_TRUE((*agent)->flush());
    const Recording recording{out.path()};
    EXPECT_THAT(recording.millis_by_pid("main_work"),
                ElementsAre(Pair(std::to_string(child), Gt(150))));
    EXPECT_EQ(recording.count("new_thread_work"), 0);
  }
}

TEST_F(AgentApi, IgnoredChildCannotTouchTheParentsButMayStartItsOwn) {
  config_.fork = ForkMode::ignore;
  std::optional agent{Agent::start(config_)};
  ASSERT_TRUE(*agent);
  const pid_t child = ::fork();
  if (child == 0) {
    const bool inert = !(*agent)->flush() && (*agent)->health().sampler.empty();
    agent.reset();
    config_.dir = scratch_ / "child";
    const auto own = Agent::start(config_);
    new_thread_work();
    ::_exit(inert && own && own->flush() ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_GT(Recording{scratch_ / "child"}.count("new_thread_work"), 30);
  fs::remove_all(scratch_ / "child");
  main_work();
  ASSERT_TRUE((*agent)->flush());
  const Recording parent{scratch_.path()};
  EXPECT_GT(parent.count("main_work"), 170);
  EXPECT_EQ(parent.count("new_thread_work"), 0);
}

TEST_F(AgentApi, ChildThatIsForkedDuringTheStartInheritsNoRing) {
  config_.hz = 1;  // Naming samples would take most of the time.
  std::atomic<bool> done{false};
  const std::jthread starter{[&] {
    for (int cycle = 0; cycle < 300; ++cycle) EXPECT_TRUE(Agent::start(config_));
    done = true;
  }};
  while (!done) {
    const pid_t child = ::fork();
    if (child == 0)
      ::_exit(read_whole("/proc/self/maps").find("anon_inode:") == std::string::npos ? 0 : 1);
    int status = -1;
    ::waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST_F(AgentApi, CyclesLeakNothingAndInterruptNoWait) {
  std::atomic<bool> done{false};
  std::atomic<int> interruptions{0};
  const int epoll = ::epoll_create1(EPOLL_CLOEXEC);
  std::jthread waiter{[&] {
    for (epoll_event event{}; !done;)
      interruptions += ::epoll_wait(epoll, &event, 1, 20) < 0 ? 1 : 0;
  }};
  const auto footprint = [] {
    return std::tuple{files_in("/proc/self/fd").size(), files_in("/proc/self/task").size(),
                      read_whole("/proc/self/maps").find("anon_inode")};
  };
  const auto before = footprint();
  config_.bpf = BpfMode::automatic;
  for (int cycle = 0; cycle < 10; ++cycle) EXPECT_TRUE(Agent::start(config_));
  // With too few descriptors, each start fails at another step.
  rlimit usual{};
  ::getrlimit(RLIMIT_NOFILE, &usual);
  int failures = 0;
  for (rlim_t cycle = 0; cycle < 190; ++cycle) {
    const rlimit few{4 + cycle % 32, usual.rlim_max};
    config_.sampler = cycle % 19 == 0 ? SamplerMode::automatic : SamplerMode::perf;
    config_.arrangement = cycle % 7 == 0 ? Arrangement::automatic : Arrangement::threads;
    ::setrlimit(RLIMIT_NOFILE, &few);
    failures += Agent::start(config_) ? 0 : 1;
    ::setrlimit(RLIMIT_NOFILE, &usual);
  }
  EXPECT_GT(failures, 100);
  EXPECT_TRUE(eventually([&] { return footprint() == before; }));
  done = true;
  waiter.join();
  ::close(epoll);
  EXPECT_EQ(interruptions, 0);
}

}  // namespace
}  // namespace sideband::test
