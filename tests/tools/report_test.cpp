#include "tools/scene.hpp"
#include "views/frames.hpp"

namespace sideband::test {
namespace {

class Reports : public SceneTest {
 protected:
  std::string path_ = record(
      {{.entries = {{{"main@3", "pay@10", "+add@20"}, 40, {{"route", "/pay"}, {"span_id", "a"}}},
                    {{"main@3", "pay@10", "+add@20"}, 10, {{"route", "/pay"}, {"span_id", "b"}}},
                    {{"main@3", "pay@11", "k:send", "bpf:filter@5"}, 20, {{"route", "/pay"}}},
                    {{"main@4", "find@30", "pay@12", "k:send"}, 10, {{"route", "/find"}}},
                    {{"idle"}, 20, {{"thread_name", "timer"}}},
                    {{"k:recv", "bpf:filter@5"}, 100, {{"scope", "host"}}}},
        .bpf = "host"},
       {.entries = {{{"main", "lock"}, 3, {{"wait", "blocked"}}, 0, 10, 1000},
                    {{"[no stack]"}, 1, {{"wait", "preempted"}}, 0, 10, 1000, false}},
        .kind = kOffCpuKind,
        .sequence = 1},
       {.entries = {{{"main", "open"}, 30, {{"probe", "opens"}, {"mode", "2"}}},
                    {{"main", "open"}, 10, {{"probe", "opens"}, {"mode", "0"}}}},
        .kind = kProbeKind,
        .sequence = 2}});
};

TEST_F(Reports, SayWhatElseTheRecordingHasAndWhatWasSelected) {
  EXPECT_THAT(
      output_of({"report", path_}),
      HasSubstr("--type off_cpu, --type probe; labels for --by and --label: route, span_id"));
  EXPECT_THAT(output_of({"report", path_, "--label", "route=/pay"}),
              HasSubstr("Selected by --label route=/pay: 70.0% of the recording's 1.00 s"));
  EXPECT_THAT(output_of({"report", path_, "--from", "-5m"}),
              HasSubstr("Selected by --from -5m, counted back from the last batch at "));
  const Outcome lacking = run_tool({"report", "--type", "probe", record({{}}, "cpu.sband")});
  EXPECT_EQ(lacking.status, 1);
  EXPECT_THAT(lacking.err, HasSubstr("no probe samples; they have --type cpu"));
}

TEST_F(Reports, WarnOfWholeCpusOnlyWhereAProgramCouldBeMissed) {
  const auto warns = [&](const char* type, const char* arrangement) {
    const Scene scene{
        .entries = {{{"main", "bpf:filter"}}}, .program_type = type, .arrangement = arrangement};
    const std::string report = output_of({"report", record({scene}, "b.sband")});
    EXPECT_THAT(report, HasSubstr("BPF programs under"));
    return report.find("on whole CPUs") != std::string::npos;
  };
  EXPECT_TRUE(warns("kprobe", "cpus"));
  EXPECT_FALSE(warns("kprobe", "threads"));
  EXPECT_FALSE(warns("xdp", "cpus"));
}

TEST_F(Reports, PointToDebugFilesWhereMuchHasNoSymbols) {
  const auto report = [&](std::int64_t unnamed) {
    return output_of(
        {"report", record({{{{{"main", "shop+0x18"}, unnamed}, {{"main"}, 100}}}}, "b.sband")});
  };
  EXPECT_THAT(report(300),
              HasSubstr("75.0% of the samples are in code of shop that has no symbols"));
  EXPECT_THAT(report(10), AllOf(HasSubstr("shop+0x18"), Not(HasSubstr("no symbols"))));
}

TEST_F(Reports, FilterThatMatchesNothingPointsToTheOtherTypes) {
  EXPECT_THAT(run_tool({"report", path_, "--label", "wait=blocked"}).err,
              HasSubstr("there is also --type off_cpu, --type probe"));
  EXPECT_THAT(output_of({"report", path_, "--label", "wait=blocked", "--type", "off-cpu"}),
              HasSubstr("lock"));
}

TEST_F(Reports, GroupsHavePartsAndARowForTheRest) {
  auto groups = json_of({"report", path_, "--by", "route", "--by", "thread", "--by", "program",
                         "--by", "scope", "--by", "pid", "--by", "label:span_id"})["groups"];
  const auto values = [&](std::size_t table) {
    std::string text;
    for (const auto& row : groups[table]["rows"])
      text += concat(row["value"].dump(), "=", row["total"]["samples"].dump(), " ");
    return text;
  };
  EXPECT_EQ(values(0), R"("/pay"=70 "/find"=10 null=20 )");
  EXPECT_EQ(groups[0]["rows"][0]["bpf"]["samples"], 20);
  EXPECT_EQ(groups[0]["rows"][1]["kernel"]["samples"], 10);
  EXPECT_EQ(values(1), R"("worker"=80 "timer"=20 )");
  EXPECT_EQ(values(2), R"x("filter (id 7)"=20 null=80 )x");
  EXPECT_EQ(values(3), R"("host"=100 "self"=100 )");
  EXPECT_EQ(values(4), R"("1"=100 )");
  EXPECT_EQ(values(5), R"("a"=40 "b"=10 null=50 )");
  EXPECT_THAT(
      output_of({"report", path_, "--by", "route", "-n", "1"}),
      AllOf(ContainsRegex("70.0% +700 ms +500 ms +0 ms +200 ms +/pay"), HasSubstr("(none)")));
  EXPECT_THAT(run_tool({"report", path_, "--by", "rout"}).err, HasSubstr("label:route"));
}

TEST_F(Reports, SpanIdsDoNotMultiplyStacksExceptInPprof) {
  EXPECT_EQ(Recording{path_}.stacks().size(), 5U);
  output_of({"export", "-o", scratch_ / "out.pb.gz", path_});
  EXPECT_THAT(run({{"zcat", scratch_ / "out.pb.gz"}}).out, HasSubstr("span_id"));
}

TEST_F(Reports, InlinedFunctionsAreFramesAndLinesHaveATable) {
  auto report = json_of({"report", path_});
  EXPECT_EQ(report["functions"][0]["name"], "add");
  EXPECT_EQ(report["functions"][0]["inlined"], true);
  EXPECT_EQ(report["functions"][0]["self"]["samples"], 50);
  EXPECT_EQ(report["lines"][0]["line"], 20);
  EXPECT_EQ(report["lines"][1]["line"], 11);
  EXPECT_EQ(report["lines"][1]["self"]["samples"], 0);
  EXPECT_EQ(report["lines"][1]["charged"]["samples"], 20);
  EXPECT_THAT(output_of({"report", path_}), ContainsRegex("50.0% +shop.c:20 +add"));
}

TEST_F(Reports, FunctionHasItsCallersAndCallees) {
  auto calls = json_of({"report", path_, "--function", "pay"})["calls"][0];
  EXPECT_EQ(calls["total"]["samples"], 80);
  EXPECT_EQ(calls["self"]["samples"], 0);
  EXPECT_EQ(calls["callers"][0]["name"], "main");
  EXPECT_EQ(calls["callers"][1]["total"]["samples"], 10);
  EXPECT_EQ(calls["callees"][0]["name"], "add");
  EXPECT_EQ(calls["callees"][1]["total"]["samples"], 30);
  EXPECT_THAT(output_of({"report", path_, "--function", "pay"}),
              ContainsRegex("caller +12.5% +100 ms +find"));
}

TEST_F(Reports, HostScopeHasTablesButIsNotTheServicesTime) {
  auto report = json_of({"report", path_, "--scope", "host"});
  EXPECT_EQ(report["cpu"]["total"]["samples"], 0);
  EXPECT_EQ(report["functions"][0]["self"]["samples"], 100);
}

TEST_F(Reports, WaitsAndHitsHaveTheirOwnWords) {
  EXPECT_THAT(output_of({"report", path_, "--type", "off_cpu"}),
              AllOf(HasSubstr("4.00 s in 3 waits"), HasSubstr("75.0% blocked"),
                    HasSubstr("have only a length"), Not(HasSubstr("getrusage"))));
  auto waits = json_of({"report", path_, "--type", "off_cpu"});
  EXPECT_EQ(waits["off_cpu"]["preempted"]["off_cpu_ns"], 1'000'000'000);
  EXPECT_EQ(waits["functions"][1]["name"], "[no stack]");
  EXPECT_THAT(
      output_of({"report", path_, "--type", "probe", "--by", "mode"}),
      AllOf(HasSubstr("40 probe hits"), ContainsRegex("75.0% +30 +2"), Not(HasSubstr(" ms"))));
  EXPECT_EQ(
      output_of({"export", "--type", "probe", "--to", "5s", "-f", "folded", "-o", "-", path_}),
      "main;open 20\n");
}

TEST_F(Reports, FullNamesAreNeverCut) {
  const std::string name = concat("void shop::run<", std::string(200, 'T'), ">(int)");
  const std::string path = record({{{{{name}}}}}, "long.sband");
  EXPECT_THAT(output_of({"report", path}), AllOf(HasSubstr("shop::run<>"), Not(HasSubstr("TTT"))));
  EXPECT_THAT(output_of({"report", path, "--full-names"}), HasSubstr(name));
  EXPECT_THAT(output_of({"diff", path, path, "--full-names"}), HasSubstr(name));
}

TEST_F(Reports, HostileNamesAndLabelsStayText) {
  const std::string path = record(
      {{.entries = {{{kHostile, kHostile + "@1"}, 9, {{kHostile, kHostile}, {"route", kHostile}}}},
        .service = kHostile}},
      "hostile.sband");
  for (const Arguments& arguments : std::vector<Arguments>{
           {"report", path, "--by", kHostile, "--by", "service", "--function", kHostile},
           {"report", path, "--by", kHostile, "--function", "img", "--full-names", "--json"},
           {"report", path, "--label", "route=x"},
           {"report", path, "--by", "x"},
           {"diff", path, path, "--service", kHostile},
           {"diff", path, path, "--json"}}) {
    const Outcome outcome = run_tool(arguments);
    EXPECT_THAT(outcome.out + outcome.err,
                AllOf(HasSubstr("</script>"), Not(HasSubstr("\x1B")), Not(HasSubstr(";\n"))));
  }
}

using MixedScenes = SceneTest;

TEST_F(MixedScenes, RateOfAProbeThatPausedIsOverItsCoveredTimeOrUnknown) {
  ProbeRecord probe;
  probe.name = "opens";
  probe.covered = std::chrono::seconds{2};
  probe.paused = std::chrono::seconds{8};
  const std::string path =
      record({{.entries = {{{"main", "open"}, 100, {{"probe", "opens"}}, 0, 2}},
               .kind = kProbeKind,
               .probes = {probe}}});
  EXPECT_EQ(json_of({"report", "--type", "probe", path})["probes"][0]["hits_per_second"], 50);
  EXPECT_THAT(output_of({"report", "--type", "probe", path}),
              HasSubstr("100 probe hits between pauses"));
  EXPECT_EQ(
      json_of({"report", "--type", "probe", "--to", "1s", path})["probes"][0]["hits_per_second"],
      nullptr);
  EXPECT_THAT(output_of({"diff", "--type", "probe", path, "--before", "..5s", "--after", "5s.."}),
              HasSubstr("A probe paused"));
}

TEST_F(MixedScenes, FoldedStacksOfDifferentRatesWeighByTime) {
  const std::string path = record({{.entries = {{{"slow"}, 50}}},
                                   {.entries = {{.frames = {"quick"}, .count = 500, .millis = 1}},
                                    .pid = 2,
                                    .period_millis = 1}});
  EXPECT_EQ(output_of({"export", "-f", "folded", "-o", "-", path}), "quick 500\nslow 500\n");
}

TEST_F(MixedScenes, WaitIsTheOwnTimeOfTheFunctionThatCalledTheKernel) {
  const std::string path =
      record({{.entries = {{{"main", "nap", "k:schedule"}, 5}}, .kind = kOffCpuKind}});
  auto calls = json_of({"report", "--type", "off_cpu", "--function", "nap", path})["calls"][0];
  EXPECT_EQ(calls["self"]["waits"], 5) << calls;
  EXPECT_THAT(run_tool({"report", "--type", "off_cpu", "--function", "none", path}).err,
              HasSubstr("hottest functions: nap"));
}

using ChangedRate = SceneTest;

TEST_F(ChangedRate, IsShownAsARange) {
  const std::string path = record({{.entries = {{{"main"}}}, .rate_asked = 499},
                                   {.entries = {{{"main"}}}, .sequence = 1, .rate_asked = 99}});
  EXPECT_THAT(output_of({"report", path}), HasSubstr("99 to 499"));
}

TEST(OwnCode, IsInNoLibraryOfTheAgent) {
  EXPECT_TRUE(tool::is_own_module({}, "/usr/local/lib/libshop.so"));
  EXPECT_FALSE(tool::is_own_module({}, "/usr/local/lib/libsideband.so.0.3.0"));
  EXPECT_FALSE(tool::is_own_module({}, "/usr/local/lib/libsideband-preload.so"));
}

}  // namespace
}  // namespace sideband::test
