#include "filter/batch_filter.hpp"
#include "filter/patterns.hpp"
#include "model/compact.hpp"
#include "sideband/detail/format/check.hpp"
#include "support/servers.hpp"
#include "tools/scene.hpp"

namespace sideband::test {
namespace {

TEST(TimeArguments, AreReadAsPeopleTypeThem) {
  const tool::TimeRange recording{std::chrono::seconds{1'700'000'000},
                                  std::chrono::seconds{1'700'001'000}};
  const std::map<std::string, std::int64_t> millis{{"2023-11-14T22:13:21Z", 1000},
                                                   {"2023-11-14 22:13:21.25 UTC", 1250},
                                                   {"2023-11-15T03:44+05:30", 40'000},
                                                   {"2023-11-14 17:13:20 -0500", 0},
                                                   {"2023-11-15", 6'400'000},
                                                   {"20231114T221323Z", 3000},
                                                   {"-1d", -85'400'000},
                                                   {"1700000002.5", 2500},
                                                   {"10s", 10'000},
                                                   {"10", 10'000},
                                                   {"+1m30s", 90'000},
                                                   {"-5m", 700'000}};
  for (const auto& [typed, expected] : millis) {
    const auto argument = tool::parse_time_argument(typed);
    ASSERT_TRUE(argument) << typed;
    EXPECT_EQ(argument->within(recording) - recording.from, std::chrono::milliseconds{expected})
        << typed;
  }
  for (const char* typed : {"", "now", "2023-02-30", "2023-11-14T25:00", "2023-11-14T10:00+1",
                            "1700000000000", "--5m", "99999999999999h"}) {
    EXPECT_FALSE(tool::parse_time_argument(typed)) << typed;
  }
}

TEST(Patterns, BracketsAndPointersStandForThemselves) {
  EXPECT_TRUE(tool::matches_glob("[overflow]", "[overflow]"));
  EXPECT_TRUE(tool::matches_glob("/a*b?/*", "/abab\u00e9/"));
  EXPECT_FALSE(tool::matches_glob("/a", "/ab"));
  const std::string name = "void shop::Box<char*>::operator[](int) const";
  for (const char* pattern : {"Box<char*>", "operator[]", "shop::*const", "Box<>::"})
    EXPECT_TRUE(tool::matches_function(pattern, name)) << pattern;
  EXPECT_FALSE(tool::matches_function("Box*const", name));
  // A word that is only in the arguments would match frames that do not show it.
  EXPECT_FALSE(tool::matches_function("int", name));
  EXPECT_TRUE(tool::matches_function("[](int", name));
}

class Selecting : public SceneTest {
 protected:
  std::string folded(const Arguments& flags, const std::string& path = "") {
    Arguments arguments{"export", "-f", "folded", "-o", "-"};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    arguments.push_back(path.empty() ? path_ : path);
    return output_of(arguments);
  }

  Scene first_{{{{"main", "pay", "bpf:filter"}, 100, {{"route", "/pay"}, {"span_id", "a1"}}},
                {{"main", "find", "+scan"}, 50, {{"route", "[overflow]"}}, 5, 10},
                {{"idle"}, 10, {{"thread_name", "timer-1"}}}}};
  std::string path_ =
      record({first_,
              {.entries = {{{"main", "late"}, 20}}, .sequence = 1, .start_second = 10},
              {.entries = {{{"other"}, 10}}, .service = "cache", .pid = 2}});
};

TEST_F(Selecting, EachFilterTakesItsSamples) {
  const std::string pay = "main;pay;bpf:filter 100\n";
  const std::string find = "main;find;scan 50\n";
  const std::map<Arguments, std::string> cases{
      {{"--service", "ca*"}, "other 10\n"},
      {{"--pid", "2"}, "other 10\n"},
      {{"--thread", "102"}, "other 10\n"},
      {{"--thread", "timer-?"}, "idle 10\n"},
      {{"--label", "route=/p*"}, pay},
      {{"--label", "span_id=a1"}, pay},
      {{"--label", "route=[overflow]"}, find},
      {{"--label", "route"}, find + pay},
      {{"--label", "route=/pay", "--label", "route=[overflow]"}, find + pay},
      {{"--label", "route", "--label", "span_id", "--scope", "SELF"}, pay},
      {{"--function", "sca"}, find},
      {{"--from", "-5s"}, "main;late 10\n"},
      {{"--from", "8s", "--to", "2023-11-14T22:13:31Z", "--pid", "1"},
       "idle 2\nmain;find;scan 20\nmain;late 2\nmain;pay;bpf:filter 20\n"}};
  for (const auto& [flags, expected] : cases) EXPECT_EQ(folded(flags), expected) << flags[1];
}

TEST_F(Selecting, RangeTakesTheOverlappingPartOfAWait) {
  const std::string path =
      record({{.entries = {{.frames = {"lock"}, .until = 6, .millis = 4000},
                           {.frames = {"sleep"}, .millis = 7000, .counted = false}},
               .kind = kOffCpuKind},
              {.entries = {{.frames = {"weighted"}, .until = 1, .millis = 6500}},
               .kind = kOffCpuKind,
               .sequence = 1,
               .start_second = 10}},
             "waits.sband");
  EXPECT_EQ(folded({"--type", "off_cpu", "--to", "5s"}, path),
            "lock 3000000\nsleep 2000000\nweighted 500000\n");
  EXPECT_EQ(folded({"--type", "off_cpu", "--from", "5s"}, path),
            "lock 1000000\nsleep 5000000\nweighted 6000000\n");
}

TEST_F(Selecting, CutBatchIsValid) {
  for (const ProfileKind& kind : {kCpuKind, kOffCpuKind, kProbeKind}) {
    first_.kind = kind;
    Profile batch = first_.profile();
    tool::BatchFilter filter{{},
                             {tool::parse_time_argument("1700000002.0000005"),
                              tool::parse_time_argument("1700000007.005"),
                              {{tool::Filter::Field::function, "pay"}}}};
    ASSERT_EQ(filter.select(batch, kind.aggregation), tool::FilterResult::changed);
    batch = tool::without_unused(std::move(batch));
    EXPECT_TRUE(BatchChecker::check(batch));
    EXPECT_EQ(batch.duration, Nanos{5'004'999'500});
    EXPECT_EQ(batch.samples.at(0).values.front(), 50);
    EXPECT_THAT(batch.strings, AllOf(Contains("/pay"), Not(Contains(AnyOf("scan", "timer-1")))));
  }
}

TEST_F(Selecting, WhatMatchesNothingFailsAndShowsWhatExists) {
  const std::map<Arguments, std::string> cases{
      {{"--service", "x"}, "--service x matches nothing; services: shop, cache"},
      {{"--pid", "9"}, "pids: 1, 2"},
      {{"--thread", "x"}, "threads: worker, timer-1"},
      {{"--label", "route=x"}, "values: /pay, [overflow]"},
      {{"--label", "rout"}, "label keys: scope, thread_id, thread_name, route"},
      {{"--scope", "host"}, "scopes: self"},
      {{"--function", "x"}, "hottest functions: bpf:filter, scan"},
      {{"--from", "1h"}, "from 2023-11-14 22:13:20 UTC to 2023-11-14 22:13:40 UTC"},
      {{"--from", "5s", "--to", "2s"}, "--from 5s --to 2s matches nothing"},
      {{"--pid", "2", "--label", "route"}, "nothing matches all"}};
  for (const auto& [flags, expected] : cases) {
    Arguments arguments{"report", path_};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    const Outcome outcome = run_tool(arguments);
    EXPECT_EQ(outcome.status, 1) << flags[0];
    EXPECT_THAT(outcome.err, HasSubstr(expected));
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_THAT(run_tool({"report", path_, "--pid", "1", "--pid", "9"}).err,
              HasSubstr("warning: --pid 9 matches nothing"));
}

TEST_F(Selecting, EveryReadingCommandTakesTheFilters) {
  for (Arguments arguments : std::vector<Arguments>{{"export", "-o", scratch_ / "out.html"},
                                                    {"progs"},
                                                    {"annotate", "filter"},
                                                    {"top", "--once"},
                                                    {"diff", path_}}) {
    arguments.insert(arguments.end(), {path_, "--to", "5s", "--service", "shop"});
    const std::string output = output_of(arguments);
    EXPECT_THAT(arguments[0] == "export" ? read_whole(arguments[2]) : output, HasSubstr("filter"))
        << arguments[0];
    arguments.back() = "shoe";
    EXPECT_THAT(run_tool(arguments).err, HasSubstr("--service shoe matches nothing"));
  }
  EXPECT_EQ(json_of({"progs", path_, "--to", "5s"})[0]["total"]["samples"], 50);
  EXPECT_EQ(json_of({"top", "--once", path_, "--to", "2s"})[0]["total"]["samples"], 20);
}

TEST_F(Selecting, WrongFilterIsWrongUsage) {
  for (const Arguments& arguments : std::vector<Arguments>{{"report", path_, "--from", "noon"},
                                                           {"report", path_, "--pid", "x"},
                                                           {"report", path_, "--label", "=x"},
                                                           {"report", path_, "--service", ""},
                                                           {"report", path_, "--scope", "all"},
                                                           {"progs", "--pid", "1"},
                                                           {"top", "--from", "1s"}}) {
    EXPECT_EQ(run_tool(arguments).status, 2) << PrintToString(arguments);
  }
}

TEST_F(Selecting, RoutePaysForItsProgramThoughAnotherAgentSamplesTheHost) {
  const Scene watcher{
      .entries = {{{"bpf:filter"}, 100, {{"scope", "host"}}}}, .pid = 3, .bpf = "host"};
  const std::string path = record({watcher, first_}, "both.sband");
  EXPECT_EQ(
      json_of({"report", path, "--label", "route=/pay"})["bpf_programs"][0]["total"]["samples"],
      100);
}

TEST_F(Selecting, UploadOfAPartIsNotTakenForTheWhole) {
  const RunningCollector collector{scratch_ / "collected"};
  const auto upload = [&](const char* flag, const char* value) {
    return run_tool({"upload", "--url", collector.url(), path_, flag, value}).status;
  };
  EXPECT_EQ(upload("--label", "route=x"), 1);
  EXPECT_EQ(upload("--label", "route=/pay"), 0);
  EXPECT_EQ(upload("--label", "route=/pay"), 0);
  EXPECT_EQ(folded({}, scratch_ / "collected"), "main;pay;bpf:filter 100\n");
  EXPECT_EQ(upload("--service", "shop"), 0);
  const auto stored = batches_below(scratch_ / "collected");
  EXPECT_EQ(stored.size(), 3U);
  EXPECT_EQ(stored.count({"1", 0}), 1U);
}

}  // namespace
}  // namespace sideband::test
