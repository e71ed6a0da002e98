#include <iostream>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "support/samples.hpp"
#include "support/servers.hpp"

namespace sideband::test {
namespace {

class Labelling : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  Samples record(std::vector<std::string> arguments,
                 const std::map<std::string, std::string>& environment = {}) {
    arguments.insert(arguments.begin(), workload_path("requests"));
    const Outcome outcome = run(profiled(arguments, scratch_.path(), environment));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Samples{scratch_.path()};
  }

  static void expect_labels(const Samples& all, const std::string& function,
                            const Samples::Labels& labels) {
    const Samples there = all.with(function);
    EXPECT_GT(there.count(), 5) << function << all.describe();
    EXPECT_EQ(there.with("", labels).count(), there.count()) << there.describe();
  }

  Scratch scratch_;
};

class EachSampler : public Labelling, public WithParamInterface<std::string> {};

// The timers' 3,000 samples have a standard error of 0.8 points.
TEST_P(EachSampler, RoutesThatAlternateInMicrosecondsGetTheirShares) {
  const bool timers = GetParam() == "timer";
  const Samples all =
      record({"alternate", timers ? "12" : "1.5"}, {{"SIDEBAND_SAMPLER", GetParam()},
                                                    {"SIDEBAND_HZ", timers ? "999" : "2999"},
                                                    {"SIDEBAND_OFF_CPU", "on"},
                                                    {"SIDEBAND_INTERVAL", "200ms"}})
          .with("", {{"thread_name", "requests"}});
  const double heavy = 100 * all.with("", {{"route", "/heavy"}}).millis() / all.millis();
  const double none = 100 * all.with("", {{"route", ""}}).millis() / all.millis();
  std::cout << "heavy " << heavy << "%, unlabelled " << none << "%\n";
  EXPECT_NEAR(heavy, 75, 3) << all.describe();
  EXPECT_LT(none, 1) << all.describe();
  expect_labels(all, "workload::heavy", {{"route", "/heavy"}});
  expect_labels(all, "workload::light", {{"route", "/light"}});
}

TEST_P(EachSampler, LabelsNestAndMoveToThreadsAndCoroutines) {
  const Samples all = record(
      {"nest"}, {{"SIDEBAND_SAMPLER", GetParam()}, {"SIDEBAND_LABELS", "route=none,zone=a"}});
  const std::string tenant = "</script>;\n\x1B[2J";
  expect_labels(all, "inner_work",
                {{"route", "/inner"},
                 {"tenant", ""},
                 {"scope", "self"},
                 {"label_scope", "host"},
                 {"zone", "a"}});
  expect_labels(all, "outer_work", {{"route", "/outer"}, {"tenant", tenant}, {"step", ""}});
  expect_labels(all, "unlabelled", {{"route", "none"}, {"tenant", ""}, {"step", ""}});
  expect_labels(all, "handed_over", {{"route", "/outer"}, {"tenant", tenant}, {"step", ""}});
  expect_labels(all, "resumed", {{"route", "/outer"}, {"step", "later"}});
}

INSTANTIATE_TEST_SUITE_P(Labelling, EachSampler, Values("perf", "timer"));

TEST_F(Labelling, ValuesPastTheCapAreShownAsSuchButTraceIdsAreKept) {
  const Samples all = record({"trace"}, {{"SIDEBAND_HZ", "2999"}, {"SIDEBAND_INTERVAL", "1h"}});
  Samples::Counts users = all.by("user.id");
  EXPECT_GT(users["[overflow]"], 500);
  EXPECT_EQ(count_of(all.health().gaps, "labels_capped"), users["[overflow]"]);
  EXPECT_EQ(users.size(), 1002U) << "with the overflow, and none";
  EXPECT_GT(all.by("span_id").size(), 1400U);
  for (Samples::Entry entry : all.entries()) {
    EXPECT_THAT(entry.labels["user.id"],
                AnyOf("", "[overflow]", entry.labels["span_id"].erase(0, 8)));
  }
}

TEST_F(Labelling, LabelsThatDoNotFitNeverPassForOthers) {
  const Samples all = record({"exceed"}, {{"SIDEBAND_LABELS", "route=none,zone=a"}});
  expect_labels(all, "inner_work", {{"route", "/outer"}, {"query", "[overflow]"}});
  expect_labels(all, "crowded", {{"route", "[overflow]"}, {"labels", "[overflow]"}, {"zone", "a"}});
  expect_labels(all, "outer_work", {{"route", "/outer"}, {"labels", ""}});
}

TEST_F(Labelling, ForkedChildKeepsItsThreadsLabels) {
  expect_labels(record({"fork"}), "handed_over", {{"route", "/outer"}});
}

TEST_F(Labelling, LibraryThatIsLoadedLaterAddsToThem) {
  expect_labels(record({"plugin", workload_path("liblabelled_plugin.so")}), "plugin_run",
                {{"route", "/outer"}, {"step", "plugin"}});
}

TEST_F(Labelling, MayBeUsedByTheApplicationsAllocator) {
  expect_labels(record({"allocate"}), "outer_work", {{"route", "/outer"}, {"step", ""}});
}

TEST_F(Labelling, DoNothingWithoutAnAgent) {
  EXPECT_EQ(run({{workload_path("requests"), "nest"}}).status, 0);
}

TEST_F(Labelling, CoverKernelAndBpfFrames) {
  SIDEBAND_NEEDS(bpf);
  Process runner{profiled({workload_path("bpf_runner"), workload_path("split.bpf.o")},
                          scratch_.path(), {{"SIDEBAND_BPF", "self"}})};
  runner.ask("load");
  runner.ask("run 0.2");
  runner.finish();
  expect_labels(Samples{scratch_.path()}, ";bpf:known_split", {{"route", "/filtered"}});
}

TEST_F(Labelling, TraceIdsReachOtherBackEndsAsLinksAndOtherValuesAsFewSeries) {
  const Samples all = record({"trace"}, {{"SIDEBAND_INTERVAL", "1h"}});
  ASSERT_GT(all.by("trace_id").size(), 200U);
  for (const std::string protocol : {"pyroscope", "otlp"}) {
    StandIn server{{"--protocol", protocol}};
    const Outcome outcome =
        run_tool({"upload", "--url", server.url(), "--protocol", protocol, scratch_.path()});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    std::set<std::string> links;
    for (const nlohmann::json& profile : server.profiles()) {
      links.insert(profile["links"].begin(), profile["links"].end());
      EXPECT_THAT(profile["series"].get<int>(), AllOf(Gt(200), Lt(300)));
    }
    for (Samples::Entry entry : all.entries()) {
      if (entry.labels["trace_id"].empty()) continue;
      EXPECT_TRUE(links.contains(
          concat(entry.labels["trace_id"], "/abcdef00", entry.labels["span_id"].substr(8))))
          << protocol;
    }
  }
}

}  // namespace
}  // namespace sideband::test
