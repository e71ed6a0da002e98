// Known allocations come out within their statistical error, and what was freed is not live.

#include <cmath>
#include <nlohmann/json.hpp>

#include "support/samples.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

constexpr double kMebibyte = 1 << 20;

double mebibytes(const Samples& samples) { return samples.millis() * 1e6 / kMebibyte; }

/// Four standard errors, for samples every 64 KiB.
Matcher<double> about(double expected) {
  return DoubleNear(expected, 4 * std::sqrt(expected / 16) + 0.01);
}

class Heap : public AsEachUser {
 protected:
  void record(std::vector<std::string> command,
              std::map<std::string, std::string> environment = {}) {
    environment.insert({"SIDEBAND_HEAP", "64K"});
    const Outcome outcome = run(service(std::move(command), std::move(environment)));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  nlohmann::json report(std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(), {"report", "--type", "heap", "--json", out_});
    return nlohmann::json::parse(run_tool(flags).out);
  }

  static double total_of(const nlohmann::json& report) {
    return report["heap"]["total"]["inuse_space_bytes"].get<double>() / kMebibyte;
  }
};

TEST_P(Heap, SmallAndLargeBlocksHaveTheirSizesStacksAndLabels) {
  record({"allocates", "known"});
  const Samples all = Samples{out_, BatchKind::alloc}.with(";main;", {{"route", "/leak"}});
  const Samples live = Samples{out_, BatchKind::heap}.with(";main;", {{"route", "/leak"}});
  for (const Samples& samples : {all, live}) {
    EXPECT_THAT(mebibytes(samples.with("blocks<64ul")), about(32)) << samples.describe();
    EXPECT_THAT(static_cast<double>(samples.with("blocks<64ul").count()) * 64 / kMebibyte,
                about(32));
    EXPECT_NEAR(mebibytes(samples.with("blocks<4194304ul")), 64, 0.01);
    for (const Samples::Entry& entry : samples.entries())
      EXPECT_THAT(entry.stack, AllOf(StartsWith(";_start;"), EndsWith(">(unsigned long);")));
  }
  EXPECT_THAT(mebibytes(all.with("blocks<1024ul")), about(48));
  EXPECT_EQ(live.with("blocks<1024ul").count(), 0);
  EXPECT_THAT(live.health().notes, Not(Contains(HasSubstr("are missing"))));
}

TEST_P(Heap, ReportShowsWhatGrowsAndNotWhatIsLarge) {
  record({"allocates", "grows"}, {{"SIDEBAND_INTERVAL", "200ms"}});
  const nlohmann::json all = report();
  EXPECT_NEAR(total_of(all), 128 + 48, 2);
  EXPECT_GT(all["memory"]["anonymous_bytes"], 48 * kMebibyte);
  EXPECT_EQ(all["growth"]["stacks"][0]["functions"][0], "workload::leak()");
  EXPECT_THAT(all["growth"]["stacks"][0]["bytes_per_second"].get<double>() / kMebibyte,
              AllOf(Gt(15), Lt(50)));
  EXPECT_THAT(run_tool({"report", "--type", "heap", out_}).out,
              AllOf(HasSubstr("What grows"), HasSubstr("Resident")));
  EXPECT_THAT(run_tool({"diff", "--type", "heap", "-n", "1", "--before", "..500ms", "--after",
                        "500ms..", out_})
                  .out,
              HasSubstr("workload::leak"));
  EXPECT_THAT(run_tool({"top", "--once", "--type", "heap", out_}).out,
              AllOf(HasSubstr("48.0 MiB"), HasSubstr("workload::leak")));
  EXPECT_THAT(run_tool({"export", "--type", "heap", "-f", "folded", "-o", "-", out_}).out,
              HasSubstr(";workload::leak() 50331648"));
}

TEST_P(Heap, ChildHasItsOwnBlocksAndFreesNoneOfItsParents) {
  record({"allocates", "forks"}, {{"SIDEBAND_INTERVAL", "150ms"}});
  const nlohmann::json all = report({"--by", "pid"});
  const nlohmann::json& rows = all["groups"][0]["rows"];
  ASSERT_EQ(rows.size(), 2U) << all;
  EXPECT_NEAR(rows[0]["total"]["inuse_space_bytes"].get<double>() / kMebibyte, 48, 1);
  EXPECT_NEAR(rows[1]["total"]["inuse_space_bytes"].get<double>() / kMebibyte, 32, 1);
}

TEST_P(Heap, LibraryThatIsLoadedLateAndUnloadedKeepsItsNames) {
  record({"allocates", "plugin", reachable(workload_path("liballocating_plugin.so"))});
  EXPECT_NEAR(mebibytes(Samples{out_, BatchKind::heap}.with(";plugin_allocates;")), 32, 0.01);
}

TEST_P(Heap, FloodIsThinnedWithoutBias) {
  record({"allocates", "flood"});
  const Samples all{out_, BatchKind::alloc};
  // The last few dozen samples stand for most of it.
  EXPECT_NEAR(mebibytes(all) / 1024, 200, 60) << all.describe();
  EXPECT_THAT(all.health().samples_lost, IsEmpty());
  EXPECT_LT(all.health().samples, 10'000U);
}

TEST_P(Heap, ProgramsOwnAllocatorReportsItsBlocks) {
  record({"own_malloc"});
  const Samples live{out_, BatchKind::heap};
  EXPECT_NEAR(mebibytes(live.with("allocate<false>")), 32, 0.01) << live.describe();
  EXPECT_EQ(live.with("allocate<true>").count(), 0);
  EXPECT_THAT(live.health().notes, Contains(HasSubstr("its own malloc")));
}

TEST_P(Heap, SanitizersFindNothingWrong) {
  for (const auto& [sanitizer, library] :
       {std::pair{"address", "libasan.so.8"}, {"thread", "libtsan.so.2"}}) {
    const std::string program = scratch_ / sanitizer;
    ASSERT_EQ(
        run({{"g++", "-std=c++20", concat("-fsanitize=", sanitizer), "-I" + source_path("include"),
              source_path("tests/workloads/contends.cpp"), "-o", program}})
            .status,
        0);
    fs::remove_all(out_);
    record({"/usr/bin/setarch", "-R", "env",
            concat("LD_PRELOAD=", library, ":", reachable(preload_path())), program, "known"},
           {{"LD_PRELOAD", ""},
            {"SIDEBAND_LOCKS", "on"},
            {"SIDEBAND_HEAP", "1K"},
            {"SIDEBAND_SAMPLER", "perf"}});
    EXPECT_GT((Samples{out_, BatchKind::lock_holder}.with("hold_long").millis()), 100) << sanitizer;
    EXPECT_EQ((Samples{out_, BatchKind::alloc}.count() > 0),
              std::string_view{sanitizer} == "address");
  }
}

INSTANTIATE_TEST_SUITE_P(Users, Heap, Values(User::root, User::ordinary), &user_name);

/// The parameters are the allocator's library and the program.
class WithAllocator : public TestWithParam<std::pair<std::string, std::string>> {
 protected:
  void record(std::vector<std::string> arguments, const std::string& mean) {
    arguments.insert(arguments.begin(), workload_path(GetParam().second));
    const Outcome outcome =
        run(profiled(arguments, out_,
                     {{"SIDEBAND_HEAP", mean},
                      {"SIDEBAND_LOCKS", "on"},
                      {"SIDEBAND_INTERVAL", "1h"},
                      {"LD_PRELOAD", concat(GetParam().first, ":", preload_path())}}));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    ASSERT_THAT(outcome.err, Not(HasSubstr("cannot be preloaded")));
  }

  Scratch scratch_;
  std::string out_ = scratch_ / "out";
};

TEST_P(WithAllocator, EachWayToAllocateCountsOnce) {
  record({"ways"}, "on");
  const Samples all{out_, BatchKind::alloc};
  const Samples live{out_, BatchKind::heap};
  std::size_t ways = 0;
  for (const auto& [way, count] : all.by("way")) {
    if (way.empty()) continue;
    ++ways;
    // A small block beside them may be sampled, and then stands for half a mebibyte.
    EXPECT_NEAR(mebibytes(all.with(";", {{"way", way}})), 48, 1.1) << way;
    EXPECT_NEAR(mebibytes(live.with(";", {{"way", way}})), 16, 1.1) << way;
  }
  EXPECT_EQ(ways, 15U);
}

TEST_P(WithAllocator, ForksUnloadsExceptionsAndEndingThreadsLeaveNothingBehind) {
  record({"churn", workload_path("liballocating_plugin.so")}, "4K");
  // Such a burst is thinned, by half for every 64 samples: a standard error of sqrt(ln 2 / 128).
  EXPECT_NEAR(mebibytes(Samples{out_, BatchKind::alloc}.with("hand_over")), 305, 5 * 0.074 * 305);
  EXPECT_THAT((Samples{out_, BatchKind::alloc}.health().samples_lost), IsEmpty());
  EXPECT_EQ((Samples{out_, BatchKind::heap}.with("hand_over").count()), 0);
}

TEST_P(WithAllocator, ChurnThatIsNotThinnedHasItsTrueSize) {
  record({"churn", workload_path("liballocating_plugin.so")}, "on");
  // Five standard errors of 610 samples.
  EXPECT_NEAR(mebibytes(Samples{out_, BatchKind::alloc}.with("hand_over")), 305, 60);
}

INSTANTIATE_TEST_SUITE_P(Allocators, WithAllocator,
                         Values(std::pair{"", "allocates"}, std::pair{"", "allocates_no_pie"},
                                std::pair{"libjemalloc.so.2", "allocates"},
                                std::pair{"libjemalloc.so.2", "allocates_no_pie"},
                                std::pair{"libtcmalloc_minimal.so.4", "allocates"},
                                std::pair{"libmimalloc.so.2", "allocates"}));

}  // namespace
}  // namespace sideband::test
