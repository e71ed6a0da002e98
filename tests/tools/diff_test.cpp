#include <random>

#include "tools/scene.hpp"

namespace sideband::test {
namespace {

class Diffs : public SceneTest {
 protected:
  static nlohmann::json row_named(const nlohmann::json& rows, const std::string& name) {
    for (const auto& row : rows) {
      if (row["name"] == name) return row;
    }
    ADD_FAILURE() << "no row is named " << name;
    return {};
  }

  Scene before_{{{{"main", "parse"}, 500},
                 {{"main", "+hash", "old"}, 300},
                 {{"main", "k:send", "bpf:filter@5"}, 100},
                 {{"main", "k:send", "bpf:filter@6"}, 100}}};
  /// Twice the load, from another file and with the program loaded anew.
  Scene after_{.entries = {{{"main", "parse"}, 1000},
                           {{"main", "k:send", "bpf:filter@5"}, 800},
                           {{"main", "k:send", "bpf:filter@6"}, 200}},
               .sequence = 1,
               .start_second = 10,
               .service = "shop-2",
               .program_id = 8};
  std::string first_ = record({before_}, "before.sband");
  std::string second_ = record({after_}, "after.sband");
};

TEST_F(Diffs, KnownChangeIsFoundAcrossBuildsAndReloads) {
  auto diff = json_of({"diff", first_, second_});
  EXPECT_EQ(row_named(diff["functions"], "parse")["self"]["within_noise"], true);
  EXPECT_EQ(row_named(diff["functions"], "main")["total"]["change"], 0);
  auto hash = row_named(diff["functions"], "hash");
  EXPECT_EQ(hash["inlined"], true);
  EXPECT_NEAR(hash["total"]["change"].get<double>(), -0.3, 1e-9);
  EXPECT_NEAR(hash["total"]["standard_error"].get<double>(), std::sqrt(0.3 * 0.7 / 1000), 1e-9);
  ASSERT_EQ(diff["bpf_programs"].size(), 1U);
  EXPECT_NEAR(diff["bpf_programs"][0]["total"]["change"].get<double>(), 0.3, 1e-9);
  ASSERT_EQ(diff["bpf_lines"].size(), 2U);
  EXPECT_EQ(diff["bpf_lines"][0]["line"], 5);
  EXPECT_EQ(diff["bpf_lines"][0]["total"]["within_noise"], false);
  EXPECT_EQ(diff["bpf_lines"][1]["total"]["within_noise"], true);
  EXPECT_THAT(output_of({"diff", first_, second_}),
              AllOf(HasSubstr("100.0% of a core"), HasSubstr("200.0% of a core"),
                    ContainsRegex("-30.0% +gone +old"), ContainsRegex("noise +parse")));
}

TEST_F(Diffs, RangesOfOneRecordingAreComparedByRateOrAmount) {
  const std::string both = record({before_, after_}, "both.sband");
  const auto parse = [&](const char* normalize) {
    return row_named(json_of({"diff", both, "--before", "..10s", "--after", "-5s..", "--normalize",
                              normalize})["functions"],
                     "parse")["self"];
  };
  EXPECT_EQ(parse("time")["change"], 5e8);
  EXPECT_EQ(parse("time")["within_noise"], false);
  EXPECT_EQ(parse("none")["change"], 0);
  EXPECT_NEAR(parse("none")["standard_error"].get<double>(), 1e7 * std::sqrt(1000), 1);
}

TEST_F(Diffs, WaitCountsForTheFunctionThatCalledTheKernel) {
  const auto waits = [&](std::int64_t locks, const std::string& name) {
    return record({{.entries = {{{"main", "lock", "k:schedule"}, locks},
                                {{"main", "nap", "k:schedule"}, 100}},
                    .kind = kOffCpuKind}},
                  name);
  };
  auto diff = json_of({"diff", "--type", "off_cpu", waits(100, "a.sband"), waits(300, "b.sband")});
  EXPECT_NEAR(row_named(diff["functions"], "lock")["self"]["change"].get<double>(), 0.25, 1e-9);
}

TEST_F(Diffs, NoiseOfWaitsGoesByHowManyWereSampled) {
  const auto waits = [&](std::int64_t millis, const std::string& name) {
    return record(
        {{.entries =
              {{.frames = {"main", "measured"}, .count = 10, .millis = millis},
               {.frames = {"main", "sampled"}, .count = 2, .millis = millis, .waits_each = 500}},
          .kind = kOffCpuKind}},
        name);
  };
  const auto rows = json_of({"diff", "--type", "off_cpu", "--normalize", "none",
                             waits(20, "a.sband"), waits(70, "b.sband")})["functions"];
  EXPECT_EQ(row_named(rows, "measured")["self"]["within_noise"], false);
  EXPECT_EQ(row_named(rows, "sampled")["self"]["within_noise"], true);
}

TEST_F(Diffs, FilterMayMatchOnOneSideOnly) {
  auto diff = json_of({"diff", first_, second_, "--function", "old", "--normalize", "time"});
  EXPECT_EQ(row_named(diff["functions"], "old")["self"]["change"], -3e8);
  EXPECT_THAT(diff["warnings"].dump(), HasSubstr("After: --function old matches nothing"));
  EXPECT_THAT(output_of({"diff", first_, second_, "--function", "old", "--html", "-"}),
              HasSubstr("matches nothing"));
  EXPECT_EQ(run_tool({"diff", first_, second_, "--function", "neither"}).status, 1);
}

TEST_F(Diffs, LinesOnOneSideOnlyAreWarnedOf) {
  const std::string lined = record({{{{{"main@3", "+hash@9"}, 300}}}}, "lined.sband");
  EXPECT_THAT(output_of({"diff", first_, lined}), HasSubstr("only one side has lines for shop"));
  EXPECT_THAT(output_of({"diff", lined, lined}),
              AllOf(HasSubstr("hash"), Not(HasSubstr("only one side"))));
}

TEST_F(Diffs, SharesOfASelectionSayThatTheyAre) {
  EXPECT_THAT(output_of({"diff", first_, second_, "--function", "parse"}),
              HasSubstr("--normalize time"));
  EXPECT_THAT(output_of({"diff", first_, second_}),
              AllOf(HasSubstr("Shares of each side"), Not(HasSubstr("--normalize time"))));
}

TEST_F(Diffs, ChanceAloneIsNoise) {
  std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto draw = [&](const std::string& name) {
    Scene scene;
    for (int sample = 0; sample < 2000; ++sample)
      scene.entries.push_back({{"main", std::to_string(random() % 10)}});
    return record({scene}, name);
  };
  const std::string one = draw("one.sband");
  EXPECT_THAT(output_of({"diff", one, draw("two.sband")}),
              HasSubstr("Every change is within sampling noise"));
}

TEST_F(Diffs, BlocksThatBothSnapshotsHaveAreNoNoise) {
  // The heap grows from 200 to 230 samples, while so many are allocated.
  const auto is_noise = [&](std::int64_t allocated) {
    std::vector<Scene> scenes;
    for (const auto& [kind, blocks] : {std::pair<BatchKind, std::int64_t>{BatchKind::alloc, 200},
                                       {BatchKind::heap, 200},
                                       {BatchKind::alloc, allocated},
                                       {BatchKind::heap, 230}}) {
      scenes.push_back({.entries = {{.frames = {"leak"}, .count = blocks, .bytes = 1'000'000}},
                        .kind = *find_kind(kind),
                        .sequence = scenes.size(),
                        .start_second = scenes.size() < 2 ? 0 : 10,
                        .period_millis = 1,
                        .memory = {{1, 1 << 30, 1 << 30}}});
    }
    return json_of({"diff", "--type", "heap", "--before", "..11s", "--after", "11s..",
                    record(scenes, "heap.sband")})["functions"][0]["self"]["within_noise"];
  };
  EXPECT_EQ(is_noise(30), false);
  EXPECT_EQ(is_noise(5000), true);
}

TEST_F(Diffs, SayWhatIsWrong) {
  EXPECT_EQ(run_tool({"diff", first_}).status, 2);
  EXPECT_EQ(run_tool({"diff", first_, "--before", "1s", "--after", "2s.."}).status, 2);
  EXPECT_EQ(run_tool({"diff", first_, second_, "--html", second_}).status, 2);
  const Outcome outcome = run_tool({"diff", first_, second_, "--after", "1h.."});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("after: --from 1h matches nothing"));
  EXPECT_THAT(run_tool({"diff", first_, second_, "--type", "off_cpu"}).err,
              HasSubstr("before: the recordings have no off_cpu samples"));
}

}  // namespace
}  // namespace sideband::test
