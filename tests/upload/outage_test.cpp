// Agents through outages and restarts.

#include <algorithm>
#include <csignal>

#include <list>
#include <thread>

#include "support/servers.hpp"

namespace sideband::test {
namespace {

class Outage : public UploadFixture {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  void await_more_batches(std::size_t count) const {
    const std::size_t wanted = batches_below(out_).size() + count;
    ASSERT_TRUE(eventually([&] { return batches_below(out_).size() >= wanted; }));
  }

  static void play(StandIn& server, const std::string& faults) {
    const std::size_t before = server.requests().size();
    server.tell("script " + faults);
    ASSERT_TRUE(eventually(
        [&] { return server.requests().size() > before + split(faults, ' ').size() + 1; }));
  }

  [[nodiscard]] std::size_t spools() const { return files_in(out_ + "/.spool").size(); }

  /// The lines of an agent's log that are about uploads.
  static std::vector<std::string_view> upload_lines(const std::string& log) {
    auto lines = split(log, '\n');
    std::erase_if(lines, [](std::string_view line) {
      return line.find("http://") == std::string_view::npos;
    });
    return lines;
  }
};

TEST_F(Outage, CollectorEndsWithExactlyTheBatchesOnDiskButTheRefusedOne) {
  RunningCollector collector{collected_};
  StandIn relay{{"--relay", collector.url()}};
  const Launch launch = service(relay.url(), {{"SIDEBAND_UPLOAD_TIMEOUT", "1s"}});
  relay.tell("down");
  std::optional<Process> shop{launch};
  await_more_batches(3);
  relay.tell("up");
  play(relay, "ok reset reset ok stall ok 429+1 ok 503 ok unacknowledged ok 413");

  // The collector dies with a batch that is stored but not acknowledged.
  const std::size_t seen = relay.requests().size();
  relay.tell("always unacknowledged");
  ASSERT_TRUE(eventually([&] { return relay.requests().size() > seen + 1; }));
  collector.stop(SIGKILL);
  relay.tell("always ok");
  await_more_batches(3);
  collector.start();
  play(relay, "ok");

  // So does the agent, with more waiting behind it.
  relay.tell("always unacknowledged");
  await_more_batches(5);
  ::kill(shop->pid(), SIGKILL);
  const Outcome killed = shop->finish();
  EXPECT_THAT(upload_lines(killed.err), SizeIs(AllOf(Ge(2U), Le(7U)))) << killed.err;
  relay.tell("always ok");
  shop.emplace(launch);
  await_more_batches(2);
  ASSERT_TRUE(eventually([&] { return spools() == 1; }));
  shop->finish();

  const auto written = batches_below(out_);
  const auto arrived = batches_below(collected_);
  EXPECT_TRUE(std::includes(written.begin(), written.end(), arrived.begin(), arrived.end()))
      << "none twice";
  EXPECT_EQ(arrived.size(), written.size() - 1);
  const Recording recording{collected_};
  EXPECT_EQ(total(recording.health().uploads.dropped), 1U);
  EXPECT_THAT(recording.describe(), HasSubstr("1 upload dropped: the server refused"));
  EXPECT_EQ(recording.merged().read.damaged_files, 0U);
  EXPECT_EQ(spools(), 0U);
}

TEST_F(Outage, OrphanIsAdoptedOnceAndOnlyForItsServiceUrlAndTenant) {
  StandIn server;
  server.tell("down");
  Process first{service(server.url())};
  await_more_batches(5);
  first.finish();
  const std::size_t orphaned = batches_below(out_).size();
  ASSERT_GE(orphaned, 5U);
  server.tell("up");

  // These write one batch, at their exit, and look for orphans then.
  const Variables brief{{"SIDEBAND_INTERVAL", "1h"}};
  run(service(server.url() + "/other", brief));
  run(service(server.url(), {*brief.begin(), {"SIDEBAND_SERVICE", "till"}}));
  run(service(server.url(), {*brief.begin(), {"SIDEBAND_HEADERS", "X-Scope-OrgID=other"}}));
  EXPECT_EQ(server.requests().size(), 3U);
  EXPECT_EQ(spools(), 1U);

  std::list<Process> successors;
  for (int index = 0; index < 3; ++index)
    successors.emplace_back(service(server.url(), brief)).read_line();
  std::vector<std::jthread> endings;
  for (Process& successor : successors) endings.emplace_back([&successor] { successor.finish(); });
  endings.clear();
  EXPECT_EQ(server.requests().size(), 3 + 3 + orphaned);
  EXPECT_EQ(spools(), 0U);
}

TEST_F(Outage, WithoutAFolderBatchesWaitInMemoryAndTheLogStaysShort) {
  RunningCollector collector{collected_};
  StandIn relay{{"--relay", collector.url()}};
  relay.tell("script 503 429 502");
  Process shop{service(relay.url(), {{"SIDEBAND_DIR", ""}})};
  ASSERT_TRUE(eventually([&] { return batches_below(collected_).size() > 5; }));
  ASSERT_TRUE(eventually([&] { return Recording{collected_}.health().uploads.failed_tries == 3; }));
  relay.tell("down");
  const Outcome outcome = shop.finish();
  EXPECT_EQ(batches_below(collected_).begin()->second, 0U);
  EXPECT_EQ(Recording{collected_}.merged().read.missing_batches, 0U);
  const auto lines = upload_lines(outcome.err);
  ASSERT_THAT(lines, SizeIs(AnyOf(3U, 4U))) << outcome.err;
  EXPECT_THAT(lines[0], HasSubstr("status 503"));
  EXPECT_THAT(lines[1], EndsWith(" again"));
  EXPECT_THAT(lines.back(), HasSubstr("before exit"));
}

TEST_F(Outage, BatchesThatTheDiskCapDeletesAreCounted) {
  RunningCollector collector{collected_};
  StandIn relay{{"--relay", collector.url()}};
  relay.tell("down");
  // With many samples a batch could be larger than the cap, and never be written at all.
  Process first{
      service(relay.url(),
              {{"SIDEBAND_MAX_DISK", "4K"}, {"SIDEBAND_INTERVAL", "10ms"}, {"SIDEBAND_HZ", "1"}})};
  ASSERT_TRUE(eventually([&] {
    const auto batches = batches_below(out_);
    return !batches.empty() && batches.begin()->second > 3;
  }));
  first.finish();
  const auto kept = batches_below(out_);
  ASSERT_THAT(kept, Not(IsEmpty()));
  relay.tell("up");
  Process second{service(relay.url())};
  ASSERT_TRUE(eventually([&] { return batches_below(collected_).contains(*kept.rbegin()); }));
  second.finish();
  EXPECT_EQ(count_of(Recording{collected_}.health().uploads.dropped, "deleted"),
            kept.begin()->second);
}

TEST_F(Outage, BatchThatAlwaysFailsIsGivenUpAcrossARestartAndNoOtherIsSentTwice) {
  RunningCollector collector{collected_};
  StandIn relay{{"--relay", collector.url()}};
  relay.tell("poison 500");
  Process first{service(relay.url())};
  ASSERT_TRUE(eventually([&] { return batches_below(collected_).size() >= 3; }));
  first.finish();
  ASSERT_EQ(spools(), 1U);
  Process second{service(relay.url())};
  EXPECT_TRUE(
      eventually([&] { return second.errors().find("did not reach") != std::string::npos; }));
  second.finish();
  EXPECT_EQ(count_of(Recording{collected_}.health().uploads.dropped, "gave_up"), 1U);
  EXPECT_EQ(batches_below(collected_).size(), batches_below(out_).size() - 1);
  EXPECT_THAT(run({{"curl", "-s", collector.url() + "/health"}}).out,
              HasSubstr(R"("batches_repeated":0,)"));
}

TEST_F(Outage, WrongTokenLosesNoBatchOfItsOwnOrOfOrphans) {
  StandIn server;
  const Variables otlp{{"SIDEBAND_PROTOCOL", "otlp"}, {"SIDEBAND_INTERVAL", "1h"}};
  for (const char* const answer : {"always 503+60", "always 401"}) {
    server.tell(answer);
    Process shop{service(server.url(), otlp)};
    shop.read_line();
    shop.ask("work");
    shop.finish();
  }
  EXPECT_THAT(server.statuses(), Each(AnyOf(503, 401)));
  EXPECT_EQ(spools(), 2U);
  server.tell("always 200");
  Process shop{service(server.url(), otlp)};
  shop.read_line();
  shop.finish();
  EXPECT_EQ(spools(), 0U);
}

TEST_F(Outage, UnwritableFolderStopsNoUpload) {
  StandIn server;
  write_whole(out_, "a file is in the way");
  Process shop{service(server.url())};
  EXPECT_TRUE(eventually([&] { return server.requests().size() >= 3; }));
}

TEST_F(Outage, FirstBatchesOfAFleetEndAtDifferentTimes) {
  RunningCollector collector{collected_};
  std::list<Process> fleet;
  for (int index = 0; index < 12; ++index) {
    fleet
        .emplace_back(service(collector.url(), {{"SIDEBAND_INTERVAL", "2s"}, {"SIDEBAND_HZ", "1"}}))
        .read_line();
  }
  std::set<Nanos> lengths;
  ASSERT_TRUE(eventually([&] {
    lengths.clear();
    for (const Profile& batch : read_stored(out_).batches) {
      if (batch.extension->sequence == 0) lengths.insert(batch.duration);
    }
    return lengths.size() == fleet.size();
  }));
  // Twelve draws from 1.8 s lie within 0.4 s of each other less than once in a million runs.
  EXPECT_GT(*lengths.rbegin() - *lengths.begin(), std::chrono::milliseconds{400});
}

}  // namespace
}  // namespace sideband::test
