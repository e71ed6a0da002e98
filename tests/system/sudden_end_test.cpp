// Processes that end without running their exit handlers.

#include <csignal>

#include "sideband/detail/format/journal.hpp"
#include "support/samples.hpp"
#include "support/servers.hpp"

namespace sideband::test {
namespace {

class SuddenEnd : public UploadFixture {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  [[nodiscard]] Launch ending_by(const std::string& how, Variables environment = {}) const {
    return profiled({program_, "end", how}, out_, std::move(environment));
  }

  void expect_all_but_the_last_second(const std::string& dir) const {
    const Samples samples{dir};
    for (const char* const function : {"workload::before", "workload::after"})
      EXPECT_THAT(samples.with(function).millis(), near(300, 30, stolen_.millis())) << function;
  }

  StolenTime stolen_;
  std::string program_ = scratch_.copy_in(workload_path("host"));
};

class SuddenEndBy : public SuddenEnd, public WithParamInterface<std::string> {};

TEST_P(SuddenEndBy, LosesAtMostTheLastSecond) {
  const int signal = static_cast<int>(parse_unsigned(GetParam()).value_or(0));
  EXPECT_EQ(run(ending_by(GetParam())).status, signal != 0 ? 128 + signal : 0);
  write_whole(program_, "the next release");
  expect_all_but_the_last_second(out_);
  const Outcome report = run_tool({"report", out_});
  EXPECT_THAT(report.out, HasSubstr("workload::after"));
  EXPECT_THAT(report.err, Not(ContainsRegex("damaged|missing|not a Sideband")));
}

INSTANTIATE_TEST_SUITE_P(Each, SuddenEndBy,
                         Values(std::to_string(SIGTERM), std::to_string(SIGINT),
                                std::to_string(SIGKILL), std::to_string(SIGABRT),
                                std::to_string(SIGSEGV), "_exit", "exec"));

TEST_F(SuddenEnd, NextProcessMakesARecordingOfTheJournalAndUploadsItOnce) {
  RunningCollector collector{collected_};
  Variables variables{{"SIDEBAND_URL", collector.url()}, {"SIDEBAND_INTERVAL", "1h"}};
  ASSERT_EQ(run(ending_by("_exit", variables)).status, 0);
  const auto left = batches_below(out_);
  ASSERT_THAT(left, SizeIs(1));
  EXPECT_THAT(batches_below(collected_), IsEmpty());

  EXPECT_EQ(run(profiled({program_, "serve"}, out_, variables)).status, 0);
  EXPECT_THAT(files_in(out_), Not(Contains(EndsWith(kJournalSuffix))));
  EXPECT_THAT(files_in(out_ + "/.spool"), IsEmpty());
  EXPECT_EQ(batches_below(collected_), batches_below(out_));
  EXPECT_EQ(batches_below(collected_).count(*left.begin()), 1U);
  expect_all_but_the_last_second(collected_);
}

TEST_F(SuddenEnd, ServiceInACrashLoopUploadsItsPredecessorsSamples) {
  RunningCollector collector{collected_};
  const Launch crashing =
      ending_by("_exit", {{"SIDEBAND_URL", collector.url()}, {"SIDEBAND_INTERVAL", "1h"}});
  for (int start = 0; start < 2; ++start) ASSERT_EQ(run(crashing).status, 0);
  expect_all_but_the_last_second(collected_);
}

TEST_F(SuddenEnd, ToolUploadsAJournalButNoCopyOfOne) {
  RunningCollector collector{collected_};
  ASSERT_EQ(run(ending_by("_exit")).status, 0);
  fs::copy(out_, scratch_ / "copy");
  EXPECT_THAT(run_tool({"upload", "--url", collector.url(), scratch_ / "copy"}).err,
              HasSubstr("may still be running"));
  EXPECT_THAT(batches_below(collected_), IsEmpty());
  expect_all_but_the_last_second(scratch_ / "copy");

  EXPECT_EQ(run_tool({"upload", "--url", collector.url(), out_}).status, 0);
  expect_all_but_the_last_second(collected_);
}

TEST_F(SuddenEnd, StaleCopyOfAJournalDoesNotHideItsBatch) {
  Process service{profiled({program_, "serve"}, out_)};
  ASSERT_EQ(service.read_line(), "ready");
  service.ask("");
  ASSERT_TRUE(eventually([&] {
    return fs::exists(out_) && files_in(out_).size() == 1 && is_journal(files_in(out_)[0]) &&
           read_whole(files_in(out_)[0]).starts_with(kBatchMagic);
  }));
  EXPECT_FALSE(tool::find_recordings({out_})) << "its process has it locked";
  fs::copy(out_, scratch_ / "copy");
  service.ask("");
  service.finish();
  ASSERT_THAT(files_in(out_), ElementsAre(EndsWith(kRecordingSuffix)));
  fs::copy(out_, scratch_ / "copy");
  EXPECT_EQ(Recording{scratch_ / "copy"}.count(";"), Recording{out_}.count(";"));
}

TEST_F(SuddenEnd, ServiceThatHangsAndIsKilledShowsWhere) {
  SIDEBAND_NEEDS(kernel_sampling);
  EXPECT_EQ(run(ending_by("hang", {{"SIDEBAND_OFF_CPU", "on"}})).status, 128 + SIGKILL);
  const Samples sleep = Samples{out_, BatchKind::off_cpu}.with(";sleep;");
  EXPECT_THAT(sleep.millis(), AllOf(Gt(1000), Le(2100))) << sleep.describe();
}

TEST_F(SuddenEnd, WithoutAFolderTheFirstSecondIsUploaded) {
  RunningCollector collector{collected_};
  EXPECT_EQ(
      run(ending_by("_exit", {{"SIDEBAND_DIR", ""}, {"SIDEBAND_URL", collector.url()}})).status, 0);
  EXPECT_GT(Samples{collected_}.with("workload::before").count(), 0);
}

}  // namespace
}  // namespace sideband::test
