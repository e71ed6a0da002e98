#include <sys/wait.h>

#include <future>

#include "sideband/agent.hpp"
#include "sideband/labels.hpp"
#include "sideband/sideband.h"
#include "support/agent_fixture.hpp"
#include "support/samples.hpp"
#include "support/servers.hpp"

namespace sideband::test {
namespace {

class CApi : public AgentApi {
 protected:
  void TearDown() override { sideband_stop(); }

  int start(const std::string& more = "") {
    const std::string settings = "SIDEBAND_DIR=" + scratch_.path() +
                                 "\nSIDEBAND_HZ=999\nSIDEBAND_BPF=off\nSIDEBAND_LOG=off\n" + more;
    return sideband_start(settings.c_str(), error_.data(), error_.size());
  }

  [[nodiscard]] std::string error() const { return error_.data(); }

  std::array<char, 256> error_{};
};

TEST_F(CApi, StartsFlushesReportsHealthAndStops) {
  ASSERT_EQ(start(), 0) << error();
  main_work();
  ASSERT_EQ(sideband_flush(error_.data(), error_.size()), 0) << error();
  const Samples stored{scratch_.path()};
  EXPECT_THAT(stored.with("main_work").millis(), near(200, 20, stolen_.millis()));

  sideband_health health{};
  ASSERT_EQ(sideband_get_health(&health, sizeof health), 0);
  EXPECT_EQ(health.samples, static_cast<std::uint64_t>(stored.count()));
  EXPECT_NEAR(static_cast<double>(health.sampled_cpu_ns) / 1e6, stored.millis(), 0.01);
  EXPECT_GE(health.process_cpu_ns, 200'000'000U);
  std::string text(sideband_describe_health(nullptr, 0) + 1, '?');
  sideband_describe_health(text.data(), text.size());
  EXPECT_THAT(text, AllOf(StartsWith("sampler=perf\n"), HasSubstr("\nrate_asked=999\n")));
  EXPECT_EQ(text.find('\0'), text.size() - 1);

  sideband_stop();
  EXPECT_EQ(sideband_flush(error_.data(), error_.size()), ESRCH);
  EXPECT_EQ(sideband_get_health(&health, sizeof health), ESRCH);
  EXPECT_EQ(health.samples, 0U);
  EXPECT_EQ(start(), 0) << error();
}

TEST_F(CApi, WritesOnlyAsMuchHealthAsTheCallerHasRoomFor) {
  ASSERT_EQ(start(), 0) << error();
  sideband_health health{};
  health.host_samples = 77;
  EXPECT_EQ(sideband_get_health(&health, sizeof health.samples), 0);
  EXPECT_EQ(health.host_samples, 77U);
}

TEST_F(CApi, FailureHasACodeAndAMessageAndLeavesErrnoAlone) {
  errno = EDOM;
  EXPECT_EQ(sideband_start("SIDEBAND_DRI=x", error_.data(), error_.size()), EDESTADDRREQ);
  EXPECT_EQ(errno, EDOM);
  EXPECT_THAT(error(), HasSubstr("did you mean SIDEBAND_DIR?"));
  EXPECT_EQ(sideband_start(nullptr, nullptr, 0), EDESTADDRREQ);
  EXPECT_EQ(start("SIDEBAND_HZ=\xC3\xA9"), EINVAL);
  EXPECT_THAT(error(), StartsWith("SIDEBAND_HZ=\"\xC3\xA9\" is not valid"));
  EXPECT_EQ(sideband_start("SIDEBAND_HZ=\xC3\xA9", error_.data(), 15), EINVAL);
  EXPECT_EQ(error(), "SIDEBAND_HZ=\"") << "no half of a character";
}

TEST_F(CApi, SharesTheOneAgentOfAProcessWithCpp) {
  {
    const auto agent = Agent::start(config_);
    ASSERT_TRUE(agent);
    EXPECT_EQ(start(), EALREADY);
    sideband_stop();
    EXPECT_TRUE(agent->flush());
  }
  ASSERT_EQ(start(), 0) << error();
  EXPECT_EQ(Agent::start(config_).error().code, EALREADY);
  EXPECT_EQ(start(), EALREADY);
  EXPECT_EQ(sideband_flush(nullptr, 0), 0);
}

TEST_F(CApi, LabelsAndSpansMixWithCppAndMoveBetweenThreads) {
  const sideband_label early = sideband_label_push("early", "yes");
  ASSERT_EQ(start(), 0) << error();
  const Label tenant{"tenant", "a"};
  sideband_label_pop(early);
  constexpr std::array<std::uint8_t, 16> kIds{0x01, 0xAB, 2, 3, 4, 5, 6, 0xFF, 8};
  const sideband_span span = sideband_span_begin(kIds.data(), kIds.data());
  const sideband_label route = sideband_label_push_n("route?", 5, "/pay?", 4);
  std::string saved(4096, '\0');
  saved.resize(sideband_labels_save(saved.data(), saved.size()));
  sideband_span_end(span);
  main_work();
  sideband_label_pop(route);
  std::thread{[&] {
    sideband_labels_restore(saved.data(), saved.size());
    main_work();
    sideband_labels_restore(nullptr, 0);
    main_work();
  }}.join();
  sideband_stop();

  const Samples work = Samples{scratch_.path()}.with("main_work", {{"early", ""}});
  const auto one_part = near(200, 20, stolen_.millis());
  EXPECT_THAT(work.with(";", {{"tenant", "a"}, {"route", "/pay"}, {"span_id", ""}}).millis(),
              one_part);
  EXPECT_THAT(work.with(";", {{"route", "/pay"},
                              {"span_id", "01ab0203040506ff"},
                              {"trace_id", "01ab0203040506ff0800000000000000"}})
                  .millis(),
              one_part);
  EXPECT_THAT(work.with(";", {{"tenant", ""}, {"route", ""}}).millis(), one_part);
}

TEST_F(CApi, ExitDeliversTheLastBatch) {
  const pid_t child = ::fork();
  if (child == 0) {
    const int started = start();
    main_work();
    std::exit(started);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(Samples{scratch_.path()}.with("main_work").millis(), near(200, 20, stolen_.millis()));
}

TEST_F(CApi, OneThreadMayStopWhileOthersFlush) {
  for (int round = 0; round < 5; ++round) {
    ASSERT_EQ(start(), 0) << error();
    std::atomic<int> flushes = 0;
    const auto flush_until_stopped = [&] {
      int code = 0;
      while ((code = sideband_flush(nullptr, 0)) == 0) ++flushes;
      return code;
    };
    auto first = std::async(std::launch::async, flush_until_stopped);
    auto second = std::async(std::launch::async, flush_until_stopped);
    EXPECT_TRUE(eventually([&] { return flushes >= 3; }));
    sideband_stop();
    EXPECT_EQ(first.get(), ESRCH);
    EXPECT_EQ(second.get(), ESRCH);
  }
}

TEST_F(CApi, StopDoesNotWaitForAnotherThreadsFlush) {
  StandIn server;
  server.tell("script stall");
  ASSERT_EQ(start("SIDEBAND_INTERVAL=1h\nSIDEBAND_URL=" + server.url()), 0) << error();
  auto flush = std::async(std::launch::async, [] { return sideband_flush(nullptr, 0); });
  ASSERT_TRUE(eventually([&] { return !server.statuses().empty(); }));
  main_work();
  sideband_stop();
  EXPECT_THAT(Samples{scratch_.path()}.with("main_work").millis(), near(200, 20, stolen_.millis()));
  ASSERT_EQ(start(), 0) << error();
  EXPECT_NE(flush.get(), 0);
  EXPECT_EQ(sideband_flush(nullptr, 0), 0) << "the end of the first agent leaves the second alone";
}

TEST_F(CApi, FlushFailsIfOnlyTheFirstBatchOfAnIntervalIsRefused) {
  StandIn server;
  server.tell("script 400");
  ASSERT_EQ(start("SIDEBAND_OFF_CPU=on\nSIDEBAND_INTERVAL=1h\nSIDEBAND_URL=" + server.url()), 0);
  EXPECT_EQ(sideband_flush(error_.data(), error_.size()), EBADMSG);
  EXPECT_THAT(error(), HasSubstr("status 400"));
  EXPECT_THAT(server.statuses(), ElementsAre(400, 200));
  EXPECT_EQ(sideband_flush(error_.data(), error_.size()), 0) << error();
}

}  // namespace
}  // namespace sideband::test
