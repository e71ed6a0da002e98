// The scheduler against a simulated server, on a simulated clock.

#include "sideband/detail/sinks/upload/upload_scheduler.hpp"

#include <random>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// The bodies that it gets are batches' numbers, with `+part` if a program's part follows.
class SimulatedServer final : public UploadEnvironment {
 public:
  struct Request {
    Instant time;
    std::string body;
    int status;          ///< 0 without a reply.
    Instant not_before;  ///< What the reply's `Retry-After` came to.
  };

  explicit SimulatedServer(unsigned seed) : random_{seed} {}

  static Result<Reply> status(int code) { return Reply{code}; }
  static Result<Reply> busy(int code, std::uint64_t seconds) {
    return Reply{code, {{"Retry-After", std::to_string(seconds)}}};
  }
  static Result<Reply> lacks_part() {
    return Reply{200, {{std::string{kMissingPartsHeader}, hex_bytes("key")}}};
  }
  static Result<Reply> unreachable() { return Error{"connect", ECONNREFUSED}; }
  static Result<Reply> silent() { return Error{"receive", ETIMEDOUT}; }

  Result<void> prepare() override { return {}; }

  Result<Reply> post(const Headers& /*headers*/, Bytes body) override {
    const Instant start = time;
    Result<Reply> reply = answer(std::string{body});
    time += std::chrono::milliseconds{reply.error().code == ETIMEDOUT ? 10'000 : 5};
    connected_ = reply.error().code != ECONNREFUSED;
    const Nanos asked = reply ? retry_after(*reply).value_or(Nanos{}) : Nanos{};
    requests.push_back({start, std::string{body}, reply ? reply->status : 0, time + asked});
    return reply;
  }

  [[nodiscard]] bool connected() const noexcept override { return connected_; }
  [[nodiscard]] Instant now() const noexcept override { return time; }

  Nanos random_between(Nanos least, Nanos most) override {
    return least + Nanos{below(static_cast<std::uint64_t>((most - least).count()) + 1)};
  }

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  std::function<Result<Reply>(const std::string& body)> answer = [](const std::string& /*body*/) {
    return status(200);
  };
  Instant time{std::chrono::hours{1}};
  std::vector<Request> requests;

 private:
  std::mt19937_64 random_;
  bool connected_ = false;
};

/// Drives a scheduler as `Uploader` does. A new batch is ready every ten seconds.
class UploadSimulation {
 public:
  struct Ending {
    unsigned count = 0;
    std::string_view dropped;
    Nanos delay{};  ///< Since the batch was ready.
  };

  UploadSimulation(unsigned seed, std::size_t batches) : server{seed}, endings(batches) {}

  /// Returns early if all batches are finished.
  void run_for(Nanos duration) {
    const Instant end = server.time + duration;
    while (server.time < end && (added_ < endings.size() || !scheduler.idle())) {
      ASSERT_LT(server.requests.size(), 100'000U) << "it never waits";
      if (next_batch_time() <= server.time) add_batch();
      const Instant due = scheduler.idle() ? Instant::max() : scheduler.due();
      if (due <= server.time) {
        step();
      } else {
        server.time = std::max(server.time, std::min({due, next_batch_time(), end}));
      }
    }
  }

  /// For each batch: `delivered`, the reason why it was dropped, or how often it was finished.
  [[nodiscard]] std::vector<std::string> outcomes() const {
    std::vector<std::string> found;
    for (const Ending& ending : endings) {
      const std::string_view outcome = ending.dropped.empty() ? "delivered" : ending.dropped;
      found.push_back(ending.count == 1 ? std::string{outcome}
                                        : concat("finished ", std::to_string(ending.count)));
    }
    return found;
  }

  [[nodiscard]] std::vector<std::string> bodies() const {
    std::vector<std::string> found;
    found.reserve(server.requests.size());
    for (const auto& request : server.requests) found.push_back(request.body);
    return found;
  }

  [[nodiscard]] unsigned times_accepted(std::size_t batch) const {
    const std::string body = std::to_string(batch);
    unsigned count = 0;
    for (const auto& request : server.requests)
      count += request.status == 200 && request.body == body ? 1U : 0U;
    return count;
  }

  SimulatedServer server;
  UploadScheduler scheduler{*Destination::from({.url = "http://127.0.0.1:7460"}), server};
  std::vector<Ending> endings;
  std::size_t max_in_transit = 0;
  bool flushes = false;  ///< Whether the application calls `flush` now and then.

 private:
  [[nodiscard]] Instant ready_time(std::size_t batch) const {
    return start_ + std::chrono::seconds{10 * static_cast<std::int64_t>(batch)};
  }

  [[nodiscard]] Instant next_batch_time() const {
    return added_ < endings.size() && scheduler.wants_more() ? ready_time(added_) : Instant::max();
  }

  void add_batch() {
    const auto part = std::make_shared<EncodedPart>(EncodedPart{"key", "+part"});
    scheduler.add({std::to_string(added_), {part}, added_}, Origin::own);
    ++added_;
    max_in_transit = std::max(max_in_transit, scheduler.in_transit(Origin::own).size());
  }

  void step() {
    if (const auto finished = scheduler.step().finished) {
      Ending& ending = endings.at(finished->sequence);
      ending = {ending.count + 1, finished->dropped, server.time - ready_time(finished->sequence)};
    }
    if (flushes && server.below(10) == 0) scheduler.skip_backoff();
  }

  Instant start_ = server.time;
  std::size_t added_ = 0;
};

constexpr Nanos kSimulatedDay = std::chrono::hours{24};

/// Answers the first requests with `replies`, and accepts the rest.
void script_replies(SimulatedServer& server, std::vector<Result<Reply>> replies) {
  server.answer = [&server, script = std::move(replies)](const std::string& /*body*/) {
    const std::size_t index = server.requests.size();
    return index < script.size() ? script[index] : SimulatedServer::status(200);
  };
}

/// The failures that say nothing against the batch, however long they go on.
Result<Reply> outage_reply(SimulatedServer& server, std::uint64_t kind) {
  switch (kind % 8) {
    case 0: return SimulatedServer::unreachable();
    case 1: return SimulatedServer::silent();
    case 2: return SimulatedServer::status(502);
    case 3: return SimulatedServer::status(503);
    case 4: return SimulatedServer::status(401);
    case 5: return SimulatedServer::busy(429, server.below(120));
    case 6: return SimulatedServer::busy(500, server.below(120));
    default: return Error{"the server's certificate is refused", EPROTO};
  }
}

Result<Reply> arbitrary_reply(SimulatedServer& server) {
  switch (server.below(12)) {
    case 0: return SimulatedServer::status(400);
    case 1: return SimulatedServer::busy(413, server.below(120));
    case 2: return SimulatedServer::status(500);
    case 3: return SimulatedServer::status(429);
    case 4: return SimulatedServer::lacks_part();
    case 5:
    case 6: return SimulatedServer::status(200);
    default: return outage_reply(server, server.below(8));
  }
}

TEST(UploadScheduler, SendsOneBatchAtATimeInOrder) {
  UploadSimulation upload{1, 3};
  script_replies(upload.server, {SimulatedServer::silent(), SimulatedServer::silent()});
  upload.run_for(kSimulatedDay);
  EXPECT_THAT(upload.bodies(), ElementsAre("0", "0", "0", "1", "2"));
  EXPECT_THAT(upload.outcomes(), Each("delivered"));
  EXPECT_EQ(upload.max_in_transit, 1U);
}

TEST(UploadScheduler, DropsARefusedBatchAtOnce) {
  UploadSimulation upload{1, 2};
  script_replies(upload.server, {SimulatedServer::status(400)});
  upload.run_for(kSimulatedDay);
  EXPECT_THAT(upload.bodies(), ElementsAre("0", "1"));
  EXPECT_THAT(upload.outcomes(), ElementsAre("refused", "delivered"));
}

TEST(UploadScheduler, SendsMissingPartsOnce) {
  UploadSimulation upload{1, 2};
  script_replies(upload.server, {SimulatedServer::lacks_part(), SimulatedServer::lacks_part(),
                                 SimulatedServer::lacks_part(), SimulatedServer::status(413)});
  upload.run_for(kSimulatedDay);
  EXPECT_THAT(upload.bodies(), ElementsAre("0", "0+part", "1", "1+part"));
  EXPECT_THAT(upload.outcomes(), ElementsAre("delivered", "parts_refused"));
}

TEST(UploadScheduler, DropsAnUnreadableBatchWithoutARequest) {
  SimulatedServer server{1};
  const auto destination =
      Destination::from({.url = "http://127.0.0.1:4318", .protocol = UploadProtocol::otlp});
  ASSERT_TRUE(destination);
  UploadScheduler scheduler{*destination, server};
  scheduler.add({"no frame"}, Origin::own);
  const UploadScheduler::Step step = scheduler.step();
  ASSERT_TRUE(step.finished);
  EXPECT_EQ(step.finished->dropped, "unreadable");
  EXPECT_TRUE(server.requests.empty());
}

TEST(UploadScheduler, ContinuesTheCountsOfAnAdoptedBatch) {
  UploadSimulation upload{1, 0};
  script_replies(upload.server, {SimulatedServer::status(500), SimulatedServer::status(200),
                                 SimulatedServer::status(500)});
  UploadScheduler& scheduler = upload.scheduler;
  scheduler.add({"old", {}, 7}, Origin::adopted, {.failures = 9, .isolated_failures = 4});
  scheduler.add({"new", {}, 0}, Origin::own);
  scheduler.step();
  scheduler.step();
  EXPECT_THAT(scheduler.in_transit(Origin::adopted), ElementsAre(InTransit{7, 0, 10, 5}));
  const UploadScheduler::Step last = scheduler.step();
  ASSERT_TRUE(last.finished);
  EXPECT_EQ(last.finished->origin, Origin::adopted);
  EXPECT_EQ(last.finished->dropped, "gave_up");
  EXPECT_THAT(upload.bodies(), ElementsAre("old", "new", "old"));
}

TEST(UploadScheduler, WaitsDoubleWithJitterUpToAMinute) {
  UploadSimulation upload{1, 1};
  upload.server.answer = [](const std::string& /*body*/) { return SimulatedServer::unreachable(); };
  upload.run_for(std::chrono::hours{1});
  const auto& requests = upload.server.requests;
  ASSERT_GT(requests.size(), 60U);
  std::set<Nanos> waits;
  Nanos longest = std::chrono::milliseconds{500};
  for (std::size_t index = 1; index < requests.size(); ++index) {
    const Nanos wait = requests[index].time - requests[index - 1].not_before;
    EXPECT_TRUE(wait >= longest / 2 && wait <= longest) << index << ": " << wait.count();
    waits.insert(wait);
    longest = std::min<Nanos>(2 * longest, std::chrono::minutes{1});
  }
  EXPECT_EQ(waits.size(), requests.size() - 1);
}

TEST(UploadScheduler, FlushSkipsTheBackoffButNotRetryAfter) {
  UploadSimulation upload{1, 0};
  script_replies(upload.server, {SimulatedServer::status(503), SimulatedServer::busy(503, 600)});
  upload.scheduler.add({"0"}, Origin::own);
  for (const Nanos asked : {Nanos{}, Nanos{std::chrono::seconds{600}}}) {
    upload.scheduler.step();
    EXPECT_GT(upload.scheduler.due(), upload.server.time + asked);
    upload.scheduler.skip_backoff();
    EXPECT_EQ(upload.scheduler.due(), upload.server.time + asked);
  }
}

TEST(UploadScheduler, GivesUpSlowlyWhenEveryBatchGets500) {
  UploadSimulation upload{1, 100};
  upload.server.answer = [](const std::string& /*body*/) { return SimulatedServer::status(500); };
  upload.run_for(std::chrono::hours{1});
  EXPECT_THAT(upload.outcomes(), Each("finished 0"));
  upload.run_for(std::chrono::hours{11});
  EXPECT_THAT(upload.outcomes(), Contains("gave_up").Times(AllOf(Ge(4), Le(16))));
}

TEST(UploadSchedulerProperty, OutageOfAnyLengthDropsNothingAndFewBatchesAreInTransit) {
  std::size_t max_in_transit = 0;
  for (unsigned seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    UploadSimulation upload{seed, 40};
    SimulatedServer& server = upload.server;
    upload.flushes = seed % 3 == 0;
    const Instant start = server.time + std::chrono::seconds{server.below(100)};
    // Each kind of failure lasts a day once. The other outages mix them, from seconds to hours.
    const Instant end =
        start +
        (seed < 8 ? kSimulatedDay : std::chrono::seconds{10 + server.below(1U << seed / 3)});
    server.answer = [&](const std::string& /*body*/) {
      if (server.time < start || server.time >= end) return SimulatedServer::status(200);
      return outage_reply(server, seed < 8 ? seed : server.below(8));
    };
    upload.run_for(2 * kSimulatedDay);
    ASSERT_THAT(upload.outcomes(), Each("delivered"));
    ASSERT_GT(server.requests.size(), upload.endings.size()) << "the outage hit no request";
    max_in_transit = std::max(max_in_transit, upload.max_in_transit);
  }
  EXPECT_EQ(max_in_transit, kMaxInTransit);
}

TEST(UploadSchedulerProperty, BatchThatAlwaysFailsIsGivenUpAndBlocksNoOther) {
  const std::vector<Result<Reply>> failures{
      SimulatedServer::status(500), SimulatedServer::status(503), SimulatedServer::status(429),
      SimulatedServer::silent(), SimulatedServer::busy(503, 2)};
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    UploadSimulation upload{seed, 400};
    const std::size_t poisoned = upload.server.below(50);
    upload.server.answer = [&](const std::string& body) {
      return body == std::to_string(poisoned) ? failures[seed % failures.size()]
                                              : SimulatedServer::status(200);
    };
    upload.run_for(kSimulatedDay);
    std::vector<std::string> expected(upload.endings.size(), "delivered");
    expected[poisoned] = "gave_up";
    ASSERT_EQ(upload.outcomes(), expected);
    // With Retry-After no comparison is possible, and giving up takes 200 other batches.
    const bool comparable = seed % failures.size() != failures.size() - 1;
    ASSERT_TRUE(!comparable || upload.endings[poisoned].delay < std::chrono::minutes{15});
    for (const UploadSimulation::Ending& ending : upload.endings)
      ASSERT_TRUE(!ending.dropped.empty() || ending.delay < std::chrono::minutes{1});
  }
}

TEST(UploadSchedulerProperty, EachBatchFinishesOnceWhateverTheServerAnswers) {
  std::set<std::string> seen;
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    UploadSimulation upload{seed, 30};
    upload.flushes = seed % 2 == 0;
    upload.server.answer = [&](const std::string& /*body*/) {
      return arbitrary_reply(upload.server);
    };
    upload.run_for(kSimulatedDay);
    const std::vector<std::string> outcomes = upload.outcomes();
    for (std::size_t batch = 0; batch < outcomes.size(); ++batch) {
      const bool arrived = outcomes[batch] == "delivered" || outcomes[batch] == "parts_refused";
      ASSERT_EQ(upload.times_accepted(batch), arrived ? 1U : 0U) << batch;
      seen.insert(outcomes[batch]);
    }
    ASSERT_LE(upload.max_in_transit, kMaxInTransit);
  }
  seen.erase("gave_up");  // Possible, but rare.
  EXPECT_THAT(seen, ElementsAre("delivered", "parts_refused", "refused"));
}

TEST(UploadSchedulerProperty, RetryAfterIsNeverUndercut) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    UploadSimulation upload{seed, 30};
    upload.flushes = true;
    upload.server.answer = [&](const std::string& /*body*/) {
      return arbitrary_reply(upload.server);
    };
    upload.run_for(kSimulatedDay);
    const auto& requests = upload.server.requests;
    ASSERT_GT(requests.size(), 30U);
    for (std::size_t index = 1; index < requests.size(); ++index) {
      ASSERT_TRUE(requests[index].time >= requests[index - 1].not_before)
          << "seed " << seed << ", after status " << requests[index - 1].status;
    }
  }
}

}  // namespace
}  // namespace sideband::test
