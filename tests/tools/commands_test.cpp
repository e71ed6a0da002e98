// The sideband command, as a user runs it.

#include <fstream>
#include <nlohmann/json.hpp>

#include "sideband/detail/format/container.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Commands : public Test {
 protected:
  std::string file(const std::string& bytes, const std::string& name = "a.sband") {
    fs::create_directories(fs::path{scratch_ / name}.parent_path());
    write_whole(scratch_ / name, bytes);
    return scratch_ / name;
  }

  static std::string batch(std::uint64_t sequence) {
    return FakeBatch{.sequence = sequence, .start_second = static_cast<std::int64_t>(sequence) * 10}
        .frame();
  }

  Scratch scratch_;
  std::string golden_ = source_path("tests/data/format-1.sband");
};

TEST_F(Commands, ReportFitsOneScreenAndShowsCodeProgramsLinesAndHealth) {
  const Outcome outcome = run({{tool_path(), "report", golden_}, {{"COLUMNS", "100"}}});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("shop::find_matches"), HasSubstr("request_firewall"),
                                 HasSubstr("filters.bpf.c:25"), HasSubstr("of stacks whole")));
  EXPECT_LE(count_lines(outcome.out), 45U);
  for (const std::string_view line : split(outcome.out, '\n')) EXPECT_LE(line.size(), 100U);
}

TEST_F(Commands, JsonHasSelfAndTotalWithRecursionCountedOnce) {
  const FakeBatch fake{.entries = {{{"main", "walk", "walk"}, 30}, {{"main"}, 10}}};
  const auto report = nlohmann::json::parse(run_tool({"report", "--json", file(fake.frame())}).out);
  EXPECT_EQ(report["cpu"]["total"]["cpu_ns"], 400'000'000);
  EXPECT_EQ(report["functions"][0]["name"], "walk");
  EXPECT_EQ(report["functions"][0]["total"]["samples"], 30);
  EXPECT_EQ(report["functions"][1]["self"]["samples"], 10);
  EXPECT_EQ(report["functions"][1]["total"]["samples"], 40);
  EXPECT_EQ(nlohmann::json::parse(
                run_tool({"report", "--json", "--top", "1", scratch_.path()}).out)["functions"]
                .size(),
            1U);
}

TEST_F(Commands, FoldedMergesFoldersAndKeepsBothScopes) {
  file(batch(0));
  file(FakeBatch{.entries = {{{"main", "work"}, 5}, {{"bpf:filter"}, 2, true}}, .sequence = 1}
           .frame(),
       "deeper/b.sband");
  file("not read", "notes.txt");
  const Outcome outcome = run_tool({"export", "--format", "folded", "-o", "-", scratch_.path()});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "[host];thread;bpf:filter 2\nmain;work 15\n");
}

TEST_F(Commands, NamesStayTextInEveryOutput) {
  const std::string path = file(FakeBatch{.entries = {{{"a;b\n\x1B[2J\xFF"}, 1}}}.frame());
  EXPECT_THAT(run_tool({"report", path}).out,
              AllOf(HasSubstr("a;b\\x0a\\x1b[2J"), Not(HasSubstr("\x1B"))));
  EXPECT_EQ(run_tool({"export", "-f", "folded", "-o", "-", path}).out,
            "a:b\\x0a\\x1b[2J\uFFFD 1\n");
  EXPECT_EQ(nlohmann::json::parse(run_tool({"report", "--json", path}).out)["functions"][0]["name"],
            "a;b\n\x1B[2J\uFFFD");
}

TEST_F(Commands, DamagedFileWarnsAndSucceeds) {
  const std::string path =
      file(batch(0) + batch(1).substr(0, 50) + batch(2) + batch(3).substr(0, 9));
  const Outcome outcome = run_tool({"report", path});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("torn or damaged"), HasSubstr("recovered 2 batches")));
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("20 samples"), HasSubstr("1 batch is missing")));
  EXPECT_EQ(run_tool({"report", file(batch(0).substr(0, 50))}).status, 0);
}

TEST_F(Commands, WhatIsNoRecordingFails) {
  for (const std::string& bytes :
       {std::string{"hello\n"}, std::string{}, *FrameWriter::create()->batch("text")}) {
    const Outcome outcome = run_tool({"report", file(bytes)});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("a.sband is not a Sideband recording"));
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_EQ(run_tool({"export", "-o", scratch_ / "out", scratch_ / "a.sband"}).status, 1);
  EXPECT_FALSE(fs::exists(scratch_ / "out"));
  EXPECT_THAT(run_tool({"report", scratch_ / "missing"}).err, HasSubstr("No such file"));
  const Scratch empty;
  EXPECT_EQ(run_tool({"report", empty.path()}).status, 1);
}

TEST_F(Commands, BombIsRefusedWithoutAllocatingIt) {
  for (const std::string stated : {"--stream-size=1073741824", ""}) {
    const std::string bomb =
        run({{"sh", "-c", "head -c 1073741824 /dev/zero | zstd -1 " + stated}}).out;
    const Outcome outcome = run_tool({"report", file(batch(0) + bomb + batch(1))});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr("past the limit of 64 MiB"));
    EXPECT_THAT(outcome.out, HasSubstr("20 samples"));
    EXPECT_LT(outcome.peak_kib, 32 * 1024);
    EXPECT_EQ(run_tool({"report", file(bomb)}).status, 1);
  }
}

TEST_F(Commands, MemoryFollowsDistinctStacksAndNotTheFilesSize) {
  Profile profile = read_stored(golden_).batches.at(0);
  const auto peak_for = [&](std::uint64_t batches) {
    std::ofstream output{scratch_ / "long.sband", std::ios::binary};
    for (std::uint64_t sequence = 0; sequence < batches; ++sequence) {
      profile.extension->sequence = sequence;
      profile.time += profile.duration;
      output << frame_of(profile);
    }
    output.close();
    const Outcome outcome = run_tool({"report", "--json", scratch_ / "long.sband"});
    EXPECT_EQ(nlohmann::json::parse(outcome.out)["batches"], batches);
    return outcome.peak_kib;
  };
  const long few = peak_for(10);
  EXPECT_LT(peak_for(400), few + 2048);
}

TEST_F(Commands, WrongUsageIsStatus2) {
  const std::vector<std::vector<std::string>> wrong{
      {},
      {"frobnicate"},
      {"report"},
      {"report", "--top", "-1", golden_},
      {"export", golden_},
      {"export", "--format", "svg", "-o", "x", golden_},
      {"record"},
      {"record", "--hz", "0", "--", "true"},
      {"export", "-o", file(batch(0), "input"), scratch_ / "input"}};
  for (const auto& arguments : wrong) {
    const Outcome outcome = run_tool(arguments);
    EXPECT_EQ(outcome.status, 2) << PrintToString(arguments);
    EXPECT_NE(outcome.err, "");
  }
  EXPECT_EQ(read_whole(scratch_ / "input"), batch(0));
  EXPECT_EQ(run_tool({"--help"}).status, 0);
}

TEST_F(Commands, TyposGetASuggestion) {
  EXPECT_THAT(run_tool({"reprot", golden_}).err,
              HasSubstr("reprot was not expected; did you mean report?"));
  EXPECT_THAT(run_tool({"report", golden_, "--lable=a=b"}).err, HasSubstr("did you mean --label?"));
  EXPECT_THAT(run_tool({"record", "--offcpu", "--", "true"}).err,
              HasSubstr("did you mean --off-cpu?"));
  EXPECT_THAT(run_tool({"frobnicate"}).err,
              AllOf(HasSubstr("frobnicate was not expected"), Not(HasSubstr("did you mean"))));
  EXPECT_THAT(run_tool({"help", "report"}).out,
              AllOf(HasSubstr("--full-names"), Eq(run_tool({"report", "--help"}).out)));
  EXPECT_THAT(run_tool({"export", "-o", scratch_ / "x.svg", golden_}).err, HasSubstr("*.html"));
}

TEST_F(Commands, ExportNamesWhatItCannotDo) {
  EXPECT_THAT(run_tool({"export", "--type", "off_cpu", "-o", "-", golden_}).err,
              HasSubstr("no off_cpu samples"));
  const Outcome outcome = run_tool({"export", "-o", "/dev/full", golden_});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("No space left"));
}

TEST_F(Commands, RecordReturnsTheProgramsStatus) {
  const auto record = [&](std::vector<std::string> command) {
    command.insert(command.begin(), {"record", "-o", scratch_ / "out", "--no-bpf", "--"});
    return run_tool(command);
  };
  const Outcome outcome = record({"sh", "-c", "echo \"$1\"; exit 9", "sh", "--hz"});
  EXPECT_EQ(outcome.status, 9);
  EXPECT_EQ(outcome.out, "--hz\n");
  EXPECT_EQ(record({"sh", "-c", "kill -KILL $$"}).status, 137);
  EXPECT_EQ(record({"no-such-program"}).status, 127);
}

}  // namespace
}  // namespace sideband::test
