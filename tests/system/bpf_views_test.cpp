// annotate and top, on real programs.

#include <csignal>
#include <thread>

#include "support/bpf_fixture.hpp"

namespace sideband::test {
namespace {

class BpfViews : public BpfFixture {
 protected:
  void record(const Launch& program, const std::string& seconds) {
    start_agent(service());
    Process other{program};
    other.ask("load");
    other.ask("run " + seconds);
    other.finish();
    finish();
  }

  [[nodiscard]] Outcome tmux(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"tmux", "-f", "/dev/null", "-S", scratch_ / "tmux"});
    return run({arguments, {{"TMPDIR", scratch_.path()}}});
  }

  /// Types the keys, and waits for the screen to match.
  void expect_screen(std::vector<std::string> keys,
                     const Matcher<const std::string&>& wanted) const {
    keys.insert(keys.begin(), "send-keys");
    EXPECT_EQ(tmux(keys).status, 0);
    std::string screen;
    eventually([&] { return wanted.Matches(screen = tmux({"capture-pane", "-p"}).out); });
    EXPECT_THAT(screen, wanted);
  }
};

TEST_F(BpfViews, AnnotatePutsTheHotLineOfTheLastSubprogramFirst) {
  record(runner("hot_last"), "1.5");
  const Json annotation = tool_json({"annotate", "hot_last", out_});
  EXPECT_THAT(annotation["hottest_lines"][0]["source"].get<std::string>(), EndsWith("// hot line"));
  EXPECT_EQ(annotation["functions"][0]["name"], "last_part");
  EXPECT_EQ(tool_json({"progs", out_})[0]["functions"].back()["name"], "last_part");

  // Every sample is on an instruction, and the helper's are on the call.
  std::int64_t samples = 0;
  std::int64_t in_helper = 0;
  for (const Json& function : annotation["functions"]) {
    for (const Json& instruction : function["instructions"]) {
      const auto helpers = instruction["helpers"]["samples"].get<std::int64_t>();
      samples += instruction["self"]["samples"].get<std::int64_t>() + helpers;
      if (instruction["text"] == "call bpf_ktime_get_ns") in_helper += helpers;
    }
  }
  EXPECT_EQ(annotation["total"]["samples"], samples);
  EXPECT_GT(in_helper, 30);

  // From the recording alone, and without privilege.
  const std::string copy = scratch_.copy_in(files_in(out_).at(0), "copy.sband");
  fs::permissions(copy, fs::perms::others_read, fs::perm_options::add);
  const std::string tool = scratch_.copy_in(tool_path());
  const auto annotate = [&](const std::string& flag) {
    return run({.command = {tool, "annotate", flag, annotation["tag"], copy}, .unprivileged = true})
        .out;
  };
  const std::string machine = annotate("--");
  ASSERT_THAT(machine, HasSubstr("// helper line"));
  EXPECT_LT(machine.find("// hot line"), machine.find("// helper line"));
  EXPECT_THAT(machine,
              AllOf(HasSubstr("imul"), HasSubstr("call last_part"), Not(HasSubstr("0xffffffff"))));
  EXPECT_THAT(annotate("--source"), AllOf(HasSubstr("// hot line"), Not(HasSubstr("imul"))));
  EXPECT_THAT(annotate("--xlated"),
              AllOf(ContainsRegex("r[0-9] \\*= r[0-9]"), HasSubstr("call bpf_ktime_get_ns"),
                    HasSubstr("call last_part"), Not(HasSubstr("imul"))));
}

TEST_F(BpfViews, AnnotateReadsMissingSourceTextFromAFolder) {
  record({{workload_path("bpf_runner"), "/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_alw_all.o"}}, "0.5");
  const Outcome bare = run_tool({"annotate", "--source", "xdpfilt_alw_all", out_});
  EXPECT_THAT(bare.out, ContainsRegex("xdpfilt_prog.h:[1-9][0-9]*\n"));
  EXPECT_THAT(bare.err, HasSubstr("--source-dir"));

  std::string text;
  for (int line = 1; line < 1000; ++line) text += concat("text of ", std::to_string(line), ";\r\n");
  write_whole(scratch_ / "xdpfilt_prog.h", text);
  const Json annotation =
      tool_json({"annotate", "--source-dir", scratch_.path(), "xdpfilt_alw_all", out_});
  int checked = 0;
  for (const Json& line : annotation["functions"][0]["lines"]) {
    if (base_name(line["file"].get<std::string>()) != "xdpfilt_prog.h" || line["line"] == 0)
      continue;
    EXPECT_EQ(line["source"], concat("text of ", line["line"].dump(), ";"));
    ++checked;
  }
  EXPECT_GT(checked, 5);
}

TEST_F(BpfViews, TopOnceShowsProgramsThatWereLoadedAlready) {
  Process other{runner()};
  const std::string id = other.ask("load");
  const std::jthread load{[&] { other.ask("run 2"); }};
  const Outcome outcome = run({{tool_path(), "top", "--once"}, {{"TMPDIR", scratch_.path()}}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              ContainsRegex("[1-9][0-9]\\.[0-9]% +[1-9][0-9]+\\.[0-9]% +[0-9]+ +" + id +
                            " +xdp +known_split_of_three_lines +held by bpf_runner"));
  EXPECT_THAT(files_in(scratch_.path()), IsEmpty());
}

TEST_F(BpfViews, TopFollowsAFolderWhenPiped) {
  start_agent(service("host", {{"SIDEBAND_INTERVAL", "200ms"}}));
  ASSERT_TRUE(eventually([&] { return !read_stored(out_).batches.empty(); }));
  Process top{{{tool_path(), "top", "--interval", "100ms", out_}}};
  EXPECT_THAT(top.read_line(), StartsWith("BPF programs on"));
  Process other{runner()};
  other.ask("load");
  other.ask("run 0.2");
  EXPECT_TRUE(
      eventually([&] { return top.read_line().find("bpf_runner (pid") != std::string::npos; }));
  ::kill(top.pid(), SIGTERM);
  EXPECT_EQ(top.finish().status, 0);
}

TEST_F(BpfViews, TopInARealTerminal) {
  Process idle{runner("left")};
  idle.ask("load");
  ASSERT_EQ(tmux({"new-session", "-d", "-x", "110", "-y", "24",
                  "timeout --foreground 100 '" + tool_path() +
                      "' top --interval 300ms; echo status $?; sleep 20"})
                .status,
            0);
  expect_screen({}, ContainsRegex("left +held by bpf_runner"));
  Process busy{runner()};
  busy.ask("load");
  const std::jthread load{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) busy.ask("run 0.1");
  }};
  expect_screen({}, ContainsRegex("loader *\n[^\n]*known_split_of_three_lines +bpf_runner .pid"));
  expect_screen({"Enter"}, ContainsRegex("first_part"));
  expect_screen({"/", "second", "Enter"},
                AllOf(HasSubstr("second_part"), Not(HasSubstr("first_part"))));
  expect_screen({"Enter"}, AllOf(HasSubstr("// one quarter"), HasSubstr("// another quarter")));
  EXPECT_EQ(tmux({"resize-window", "-x", "60", "-y", "12"}).status, 0);
  expect_screen({}, AllOf(HasSubstr("..."), HasSubstr("q quit")));
  EXPECT_EQ(tmux({"resize-window", "-x", "110", "-y", "100"}).status, 0);
  expect_screen({"Left", "Left", "s", "s", "s"},
                AllOf(HasSubstr("by id"), ContainsRegex("left.*known_split")));
  expect_screen({"q"}, HasSubstr("status 0"));
  EXPECT_EQ(tmux({"kill-server"}).status, 0);
}

}  // namespace
}  // namespace sideband::test
