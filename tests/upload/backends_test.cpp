// Pyroscope and OTLP, against stand-ins that enforce their rules and decode with protoc and
// OpenTelemetry's bindings.

#include "sideband/detail/format/container.hpp"
#include "sideband/detail/format/encode.hpp"
#include "support/servers.hpp"

namespace sideband::test {
namespace {

class Backends : public UploadFixture, public WithParamInterface<std::string> {
 protected:
  void expect_uploaded() {
    const Outcome outcome = upload(url_, protocol_);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }

  /// `count` distinct stacks of three samples each.
  void write_wide_batch(int count, std::size_t name_length) const {
    FakeBatch batch = recent();
    batch.entries.clear();
    for (int index = 0; index < count; ++index) {
      batch.entries.push_back({{"main", std::string(name_length, 'f') + std::to_string(index)}, 3});
    }
    write_whole(input_, batch.frame());
  }

  const bool otlp_ = GetParam() == "otlp";
  StandIn server_{{"--protocol", GetParam(), "--prefix", "/team/a"}};
  std::string url_ = server_.url() + "/team/a/";
  Variables protocol_{{"SIDEBAND_PROTOCOL", GetParam()}};
};

TEST_P(Backends, GetTheHeapAndTheLocksUnderGosNames) {
  for (const auto& [program, setting] :
       {std::pair{"allocates", "SIDEBAND_HEAP"}, {"contends", "SIDEBAND_LOCKS"}})
    ASSERT_EQ(run(profiled({workload_path(program), "known"}, out_, {{setting, "on"}})).status, 0);
  input_ = out_;
  expect_uploaded();
  std::set<std::string> names;
  for (const Json& profile : server_.profiles())
    names.insert(profile["labels"]["__name__"].get<std::string>());
  EXPECT_THAT(names, IsSupersetOf({"memory", "block", "mutex"}));
  EXPECT_THAT(server_.statuses(), Each(200));
}

TEST_P(Backends, GetEverySampleOfTwoProcesses) {
  SIDEBAND_NEEDS(user_sampling);
  protocol_["SIDEBAND_LABELS"] = "env=prod";
  for (int process = 0; process < 2; ++process) {
    Process shop{service(url_, protocol_)};
    shop.read_line();
    shop.ask("work");
    ASSERT_TRUE(eventually([&] { return server_.sum("shop") > 250 * (process + 1); }))
        << server_.requests();
    shop.finish();
  }
  // A last batch that missed the exit is the next process's to send.
  Process successor{service(url_, {{"SIDEBAND_PROTOCOL", GetParam()}, {"SIDEBAND_HZ", "1"}})};
  EXPECT_TRUE(eventually([&] {
    return server_.sum("shop", "nanos") == Recording{out_}.health().sampled_cpu.count();
  }));

  std::set<std::string> instances;
  std::string stacks;
  for (const Json& profile : server_.profiles()) {
    if (!profile["labels"].contains("env")) continue;
    instances.insert(
        profile["labels"][otlp_ ? "service_instance_id" : "instance_id"].get<std::string>());
    stacks += profile["stacks"].dump();
  }
  EXPECT_EQ(instances.size(), 2U);
  EXPECT_THAT(stacks, HasSubstr("main;workload::serve();workload::before()"));
  EXPECT_THAT(server_.statuses(), Each(200));
}

TEST_P(Backends, GetBpfLinesUnderAServiceOfTheirOwnAndNoKernelAddress) {
  std::string bytes;
  std::map<bool, std::int64_t> samples;
  for (Profile& batch : read_stored(source_path("tests/data/format-1.sband")).batches) {
    batch.time = recent(batch.extension->sequence).profile().time;
    batch.strings[raw(batch.functions.back().name)] = "[kernel]+0xffffffffc0001234";
    for (const Sample& sample : batch.samples)
      samples[batch.label(sample, "scope") == "host"] += sample.values[0];
    bytes += frame_of(batch);
  }
  write_whole(input_, bytes);
  ASSERT_GT(samples[false], 0);
  ASSERT_GT(samples[true], 0);
  expect_uploaded();
  EXPECT_EQ(server_.sum("shop"), samples[false]);
  EXPECT_EQ(server_.sum("bpf-programs"), samples[true]);
  for (const Json& profile : server_.profiles())
    EXPECT_LT(profile["highest_address"].get<std::uint64_t>(), 1ULL << 63U);
  EXPECT_THAT(server_.requests().dump(),
              AllOf(ContainsRegex("bpf:request_firewall/is_denied [^ ]*filters.bpf.c:25"),
                    HasSubstr("do_syscall_64"), Not(HasSubstr("0xffff"))));
}

TEST_P(Backends, GetABatchWithTooManySamplesInPieces) {
  write_wide_batch(16'500, 1);
  expect_uploaded();
  EXPECT_EQ(server_.sum("fake"), 3 * 16'500);
}

TEST_P(Backends, GetABatchWithTooManyBytesInPieces) {
  write_wide_batch(1200, 4000);
  expect_uploaded();
  EXPECT_EQ(server_.sum("fake"), 3 * 1200);
}

TEST_P(Backends, GetSmallerPiecesAfter413) {
  write_wide_batch(10, 1);
  server_.tell("script 413 ok 413");
  expect_uploaded();
  EXPECT_THAT(server_.statuses(), ElementsAre(413, 200, 413, 200, 200));
  EXPECT_EQ(server_.sum("fake"), 30);
}

TEST_P(Backends, TakeAwkwardNamesAndStayAtFewSeries) {
  Profile batch = recent().profile();
  batch.extension->process.labels = {
      {"a.b", "dot"},       {"a-b", "dash"},           {"9lives", "x"},
      {"__name__", "mine"}, {"service.name", "other"}, {"long", std::string(1024, '\xFF')}};
  batch.extension->times = {};
  const Sample model = batch.samples.at(0);
  for (std::size_t index = 0; index < 300; ++index) {
    batch.strings.push_back(index % 2 == 0
                                ? "worker-" + std::to_string(index)
                                : std::string(1 + index / 26, static_cast<char>('a' + index % 26)));
    batch.samples.emplace_back(model).labels[1].text =
        static_cast<StringId>(batch.strings.size() - 1);
  }
  // Our encoder would repair this.
  std::string bytes = encode(batch);
  bytes.replace(bytes.find("work"), 4, "wo\xE2\x82");
  write_whole(input_, *FrameWriter::create()->batch(bytes));
  expect_uploaded();

  const Json profile = server_.profiles().at(0);
  EXPECT_EQ(profile["stacks"], (Json{{"main;wo\uFFFD\uFFFD", 3010}}));
  EXPECT_EQ(profile["series"], 17);
  EXPECT_THAT(profile["threads"].get<std::vector<std::string>>(),
              IsSupersetOf({"worker-*", "[other]"}));
  EXPECT_EQ(profile["labels"]["service_name"], "fake");
  EXPECT_THAT(profile["labels"].dump(),
              AllOf(HasSubstr("dot"), HasSubstr("dash"), HasSubstr("mine")));
}

TEST_P(Backends, AreRetriedByTheirOwnRulesWithTheSameBytes) {
  write_batches(6);
  server_.tell("script 429+1 unacknowledged ok  503 ok  400  500 ok");
  const Outcome outcome = upload(url_, protocol_);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("uploaded 5 batches"));
  EXPECT_EQ(server_.sum("fake"), 50);
  const Json requests = server_.requests();
  ASSERT_EQ(requests.size(), 10U);
  EXPECT_EQ(requests[0]["body"], requests[1]["body"]);
  EXPECT_EQ(requests[0]["body"], requests[2]["body"]);
  EXPECT_NE(requests[5]["body"], requests[6]["body"]);
  EXPECT_GE(requests[1]["time"].get<double>() - requests[0]["time"].get<double>(), 1);
}

TEST_P(Backends, TakeAsManyLabelsAsAServiceCanHave) {
  Profile batch = recent().profile();
  batch.extension->process.labels = {{"service_name", "x"}, {"__delta__", "y"}};
  for (int index = 0; index < 30; ++index) {
    if (index < 14) batch.extension->process.labels.push_back({"p" + std::to_string(index), "v"});
    batch.strings.push_back("k" + std::to_string(index));
    const auto name = static_cast<StringId>(batch.strings.size() - 1);
    batch.samples.at(0).labels.push_back({name, name});
  }
  write_whole(input_, frame_of(batch));
  expect_uploaded();
  EXPECT_EQ(server_.sum("fake"), 10);
}

TEST_P(Backends, GetProbesWaitsAndWhatTheProfileLacks) {
  std::string bytes;
  for (Profile& batch : read_stored(source_path("tests/data/format-1-all-kinds.sband")).batches) {
    batch.time = recent(batch.extension->sequence).profile().time;
    batch.extension->health = {};
    if (bytes.empty()) batch.extension->health.samples_lost = {{"ring_full", 7}};
    bytes += frame_of(batch);
  }
  write_whole(input_, bytes);
  expect_uploaded();
  std::multimap<std::string, Json> stacks;
  for (const Json& request : server_.requests())
    stacks.emplace(request["profile"]["labels"]["__name__"], request["profile"]["stacks"]);
  EXPECT_THAT(stacks, IsSupersetOf({Key("probe"), Key("off_cpu")}));
  ASSERT_EQ(stacks.count("sideband_problems"), 1U);
  EXPECT_EQ(stacks.find("sideband_problems")->second, (Json{{"cpu;samples lost;ring_full", 7}}));
}

TEST_P(Backends, ThatFindABatchTooOldSayWhyAndWhatToDo) {
  Profile batch = recent().profile();
  batch.time -= std::chrono::hours{2};
  write_whole(input_, frame_of(batch));
  EXPECT_THAT(upload(url_, protocol_).err, AllOf(HasSubstr("outside of ingestion window"),
                                                 HasSubstr("-validation.reject-older-than")));
}

TEST_P(Backends, LoseNothingToALapsedTokenOrARedirect) {
  SIDEBAND_NEEDS(user_sampling);
  server_.tell("script 401 302 403");
  Process shop{service(url_, protocol_)};
  shop.read_line();
  shop.ask("work");
  ASSERT_TRUE(eventually([&] { return server_.sum("shop") > 100; })) << shop.errors();
  EXPECT_THAT(shop.finish().err, Not(HasSubstr("did not reach")));
  const Json requests = server_.requests();
  EXPECT_EQ(requests[0]["body"], requests[3]["body"]);
}

INSTANTIATE_TEST_SUITE_P(Each, Backends, Values("pyroscope", "otlp"),
                         [](const auto& test) { return test.param; });

using OneBackend = UploadFixture;

TEST_F(OneBackend, BatchThatIsAlwaysRateLimitedBlocksNoOther) {
  StandIn server{{"--protocol", "pyroscope"}};
  write_batches(6);
  server.tell("poison 429");
  const Outcome outcome =
      upload(server.url(), {{"SIDEBAND_PROTOCOL", "pyroscope"}}, {"--retry-for", "3"});
  EXPECT_THAT(outcome.err, HasSubstr("stopped after 5 batches"));
  EXPECT_EQ(server.sum("fake"), 50);
}

TEST_F(OneBackend, WebPageIsNoAcknowledgement) {
  StandIn server;
  write_batches(1);
  server.tell("script page");
  const Outcome outcome = upload(server.url());
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("a web page"));
}

TEST_F(OneBackend, PartialSuccessIsCountedAndNotRetried) {
  StandIn server{{"--protocol", "otlp"}};
  write_batches(2);
  server.tell("script partial");
  const Outcome outcome = upload(server.url(), {{"SIDEBAND_PROTOCOL", "otlp"}});
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("too odd"), HasSubstr("uploaded 1 batch ")));
  EXPECT_EQ(server.requests().size(), 2U);
}

TEST_F(OneBackend, OtelVariablesFillInTheRest) {
  SIDEBAND_NEEDS(user_sampling);
  StandIn server{{"--protocol", "otlp"}};
  Process shop{service("", {{"SIDEBAND_PROTOCOL", "otlp"},
                            {"SIDEBAND_SERVICE", ""},
                            {"OTEL_EXPORTER_OTLP_ENDPOINT", server.url()},
                            {"OTEL_EXPORTER_OTLP_HEADERS", "x-scope-orgid=team%201"},
                            {"OTEL_EXPORTER_OTLP_COMPRESSION", "none"},
                            {"OTEL_RESOURCE_ATTRIBUTES", "service.name=till,cloud.region=north"}})};
  shop.read_line();
  shop.ask("work");
  ASSERT_TRUE(eventually([&] { return server.sum("till") > 0; })) << shop.errors();
  const Json request = server.requests()[0];
  EXPECT_EQ(request["headers"]["x-scope-orgid"], "team 1");
  EXPECT_FALSE(request["headers"].contains("content-encoding"));
  EXPECT_EQ(request["profile"]["labels"]["cloud_region"], "north");
}

}  // namespace
}  // namespace sideband::test
