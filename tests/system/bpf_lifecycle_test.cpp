// Programs' lives: short, nameless, alike, tail-called, and who loaded them.

#include <csignal>
#include <iostream>

#include "support/bpf_fixture.hpp"

namespace sideband::test {
namespace {

class BpfLifecycle : public BpfFixture {
 protected:
  static Launch alternator() {
    return {
        {workload_path("bpf_runner"), workload_path("left.bpf.o"), workload_path("right.bpf.o")}};
  }

  /// The runner names its thread after the program that it runs.
  static void expect_right_names(const Recording& recording) {
    for (const std::string name : {"left", "right"}) {
      EXPECT_EQ(recording.count([&](const Stack& stack) {
        return stack.has(";bpf:" + name) && stack.thread != name;
      }),
                0)
          << recording.describe();
    }
  }
};

class BpfShortLives : public BpfLifecycle, public WithParamInterface<const char*> {};

TEST_P(BpfShortLives, AreAllListedAndNeverMisnamed) {
  start_agent(service("host", {{"SIDEBAND_HZ", "2000"}}));
  Process other{alternator()};
  other.ask(concat("alternate 250 ", GetParam()));
  const Recording recording = finish();
  expect_right_names(recording);
  EXPECT_GT(recording.count(";bpf:left") + recording.count(";bpf:right"), 0);

  int listed = 0;
  int with_info = 0;
  for (const Json& program : tool_json({"progs", out_})) {
    if (program.value("name", "") != "left" && program.value("name", "") != "right") continue;
    ++listed;
    with_info += program.contains("type") ? 1 : 0;
    EXPECT_TRUE(program.contains("unloaded_at"));
    EXPECT_EQ(program["loader"]["pid"], other.pid());
  }
  std::cout << with_info << " of 500 with full info\n";
  EXPECT_EQ(listed, 500);
  EXPECT_GE(count_of(recording.health().gaps, "programs_unread"), listed - with_info);
  EXPECT_GT(with_info, 250) << "bench/short_lives.sh measures how many more";
}

INSTANTIATE_TEST_SUITE_P(Bpf, BpfShortLives, Values("0.0001", "0.001", "0.01"));

TEST_F(BpfLifecycle, LostRecordsLeadToARescanAndNoWrongName) {
  Process before{runner("left")};
  before.ask("load");
  start_agent(service());
  ::kill(agent_->pid(), SIGSTOP);
  Process other{runner("right")};
  other.ask("flood 3000");
  before.ask("unload");
  other.ask("load");
  ::kill(agent_->pid(), SIGCONT);
  other.ask("run 0.5");
  const Recording recording = finish();
  EXPECT_GT(count_of(recording.health().gaps, "program_records_lost"), 0U);
  EXPECT_GT(recording.count(";bpf:right/"), 250) << recording.describe();
  EXPECT_EQ(recording.count(";bpf:left"), 0);
}

TEST_F(BpfLifecycle, MemoryLevelsOffUnderChurn) {
  start_agent(service(
      "host", {{"SIDEBAND_INTERVAL", "200ms"}, {"SIDEBAND_CACHE_DIR", scratch_ / "cache"}}));
  Process other{runner()};
  const auto resident_after_churn = [&] {
    other.ask("flood 5000");
    const std::string status = read_whole("/proc/" + std::to_string(agent_->pid()) + "/status");
    return std::stol(status.substr(status.find("RssAnon:") + 8));
  };
  long warm = 0;
  for (int round = 0; round < 4; ++round) warm = std::max(warm, resident_after_churn());
  for (int round = 0; round < 4; ++round) resident_after_churn();
  // The heap swings by a batch or two. Keeping 25,000 programs would take twice this margin.
  EXPECT_LT(resident_after_churn(), warm + 8192);
  finish();
  std::size_t recorded = 0;
  for (const Profile& batch : read_stored(out_).batches)
    recorded += batch.extension->programs.size();
  EXPECT_GT(recorded, 25'000U) << "of the 45,000 that were loaded";
  EXPECT_THAT(files_in(scratch_ / "cache").size(), AllOf(Gt(0U), Lt(1500U)));
}

TEST_F(BpfLifecycle, NamelessProgramAndIdenticalCopiesStayApart) {
  start_agent(service());
  Process first{runner()};
  Process second{runner()};
  Process third{runner()};
  const std::string first_id = first.ask("load");
  const std::string second_id = second.ask("load");
  first.ask("run 0.6");
  second.ask("run 0.2");
  const std::string nameless_id = third.ask("nameless 0.3");
  const Recording recording = finish();

  const Json programs = tool_json({"progs", out_});
  EXPECT_EQ(with_id(programs, first_id)["tag"], with_id(programs, second_id)["tag"]);
  EXPECT_GT(with_id(programs, first_id)["total"]["samples"], 450);
  EXPECT_THAT(with_id(programs, second_id)["total"]["samples"].get<double>(),
              near(200, 60, stolen_.millis()));
  const Json nameless = with_id(programs, nameless_id);
  EXPECT_FALSE(nameless.contains("name") || nameless.contains("btf_id"));
  EXPECT_EQ(nameless["loader"]["pid"], third.pid());
  EXPECT_GT(recording.count(";bpf:prog_" + nameless["tag"].get<std::string>() + ";"), 150);

  const Outcome ambiguous = run_tool({"annotate", "known_split_of_three_lines", out_});
  EXPECT_EQ(ambiguous.status, 1);
  EXPECT_THAT(ambiguous.err, AllOf(HasSubstr("ambiguous"), HasSubstr(" " + first_id + " "),
                                   HasSubstr(" " + second_id + " ")));
  EXPECT_THAT(run_tool({"annotate", nameless_id, out_}).out,
              AllOf(HasSubstr("(no line info)"), HasSubstr("imul")));
}

TEST_F(BpfLifecycle, TailCalledProgramPaysForItself) {
  start_agent(service());
  Process other{runner("tail_call")};
  other.ask("load");
  other.ask("run 1");
  EXPECT_NEAR(finish().share(";bpf:tail_target;", ";bpf:tail_"), 75, 6);
}

TEST_F(BpfLifecycle, DispatcherHasItsName) {
  Process other{runner("empty")};
  other.ask("load");
  other.ask("run 0.01");  // The kernel makes its XDP dispatcher at the first use.
  Process service{
      profiled(runner("empty").command, out_, {{"SIDEBAND_BPF", "self"}, {"SIDEBAND_HZ", "5000"}})};
  service.ask("load");
  service.ask("run 1");
  service.finish();
  const Recording recording{out_};
  EXPECT_GT(recording.count(";bpf_dispatcher_xdp;"), 0) << recording.describe();
}

TEST_F(BpfLifecycle, LoaderOutlivesItsProcessAndOlderProgramsHaveHolders) {
  Process older{runner("left")};
  const std::string older_id = older.ask("load");
  start_agent(service());
  Process loader{runner()};
  const pid_t pid = loader.pid();
  const std::string id = loader.ask("load");
  loader.ask("run 0.05");
  loader.finish();
  finish();

  const Json programs = tool_json({"progs", out_});
  const Json expected{
      {"pid", pid}, {"comm", "bpf_runner"}, {"exe", fs::canonical(workload_path("bpf_runner"))}};
  EXPECT_EQ(with_id(programs, id)["loader"], expected);
  EXPECT_EQ(with_id(programs, id)["functions"].size(), 3U);
  EXPECT_TRUE(with_id(programs, id).contains("unloaded_at"));
  EXPECT_TRUE(with_id(programs, older_id)["loader"].is_null());
  EXPECT_EQ(with_id(programs, older_id)["holders"][0]["pid"], older.pid());
  EXPECT_EQ(with_id(programs, older_id)["total"]["samples"], 0);
  EXPECT_THAT(run_tool({"progs", out_}).out,
              ContainsRegex("loader +bpf_runner \\(pid " + std::to_string(pid)));
}

TEST_F(BpfLifecycle, ProgsAgreesWithBpftoolLiveAndRecorded) {
  Process with_maps{runner("tail_call")};
  Process with_long_name{runner()};
  with_maps.ask("load");
  with_long_name.ask("load");
  start_agent(service());
  finish();
  const Json theirs = Json::parse(run({{"/usr/sbin/bpftool", "-j", "prog", "show"}}).out);
  for (const Json& ours : {tool_json({"progs", "--sample", "100ms"}), tool_json({"progs", out_})}) {
    int compared = 0;
    for (const Json& program : theirs) {
      const Json same = with_id(ours, program["id"].dump());
      if (same.is_null()) continue;  // bpftool loads a few of its own.
      for (const auto& [key, value] : program.items()) {
        if (!same.contains(key)) continue;
        ++compared;
        if (key == "name") {
          EXPECT_THAT(same[key].get<std::string>(), StartsWith(value.get<std::string>()));
        } else {
          EXPECT_EQ(same[key], value) << key;
        }
      }
    }
    EXPECT_GE(compared, 3 * 11 + 1);
  }
}

TEST_F(BpfLifecycle, ProgramWithInterruptsOffIsFlaggedWithItsTrueCost) {
  start_agent(service("host", {{"SIDEBAND_BPF_STATS", "on"}}));
  Process other{runner("on_switch")};
  const std::string id = other.ask("load");
  const double true_nanos = std::stod(other.ask("switch 8000"));
  finish();
  const Json report = tool_json({"report", out_});
  const Json program = with_id(report["bpf_programs"], id);
  std::cout << "counted / true " << program["run_time_ns"].get<double>() / true_nanos << "\n";
  EXPECT_NEAR(program["run_time_ns"].get<double>() / true_nanos, 1, 0.1);
  EXPECT_GE(program["run_cnt"], 8000);
  EXPECT_LT(program["total"]["cpu_ns"].get<double>(), true_nanos / 10);
  EXPECT_THAT(report["health"]["warnings"].dump(),
              ContainsRegex("on_switch .id [0-9]+.: the kernel counted"));
}

TEST_F(BpfLifecycle, CountersThatOthersEnabledAreRecordedOnce) {
  Process enabler{service("host", {{"SIDEBAND_BPF_STATS", "on"}, {"SIDEBAND_INTERVAL", "300ms"}})};
  enabler.read_line();
  start_agent(service("host", {{"SIDEBAND_SERVICE", "bystander"}}));
  Process other{runner("on_switch")};
  const std::string id = other.ask("load");
  // A batch that another agent covers in part is split by time, so the work stays clear of those.
  const auto await_two_batches = [&] {
    const std::size_t seen = read_stored(out_).batches.size();
    EXPECT_TRUE(eventually([&] { return read_stored(out_).batches.size() >= seen + 2; }));
  };
  await_two_batches();
  const double true_nanos = std::stod(other.ask("switch 4000"));
  await_two_batches();
  finish();
  enabler.finish();
  for (const std::string& path : {files_in(out_).front(), out_}) {
    const Json program = with_id(tool_json({"progs", path}), id);
    EXPECT_NEAR(program["run_time_ns"].get<double>() / true_nanos, 1, 0.1) << path;
  }
}

TEST_F(BpfLifecycle, WithoutCountersProgsNamesWhatItMayMiss) {
  Process other{runner("on_switch")};
  other.ask("load");
  start_agent(service());
  if (finish().health().bpf_counters) GTEST_SKIP() << "the kernel's BPF counters are running";
  EXPECT_THAT(run_tool({"progs", out_}).err, ContainsRegex("interrupts off: [^;]*on_switch"));
  // The service has nothing to do with that program.
  EXPECT_THAT(run_tool({"report", out_}).out, Not(HasSubstr("on_switch")));
}

TEST_F(BpfLifecycle, CyclesAreUsedOrTheirLackIsTold) {
  const Outcome outcome =
      run(profiled({workload_path("host"), "burn"}, out_, {{"SIDEBAND_EVENT", "cycles"}}));
  const Recording recording{out_};
  EXPECT_EQ(recording.health().event == "cpu-clock",
            outcome.err.find("no cycle counter") != std::string::npos);
  EXPECT_GT(recording.count("workload::before"), 100);
}

TEST_F(BpfLifecycle, XdpOnAVethPairIsSeenUnderRealPackets) {
  start_agent(service());
  // Both ends are in namespaces made here, which vanish with their processes.
  const Outcome traffic = run({{"unshare", "--net", "--mount", "bash", "-e", "-c", R"(
    PATH=$PATH:/usr/sbin
    coproc peer { exec unshare --net sh -c 'echo; read -r _'; }
    read -r _ <&"${peer[0]}"
    ip link add near type veth peer name far netns "$peer_PID"
    ip addr add 192.0.2.1/30 dev near
    ip link set near up xdp object "$0" section xdp
    nsenter --net -t "$peer_PID" bash -e -c '
      ip addr add 192.0.2.2/30 dev far
      ip link set far up
      for ((packet = 0; packet < 10000; ++packet)); do echo hello >/dev/udp/192.0.2.1/9; done'
    kill "$peer_PID")",
                                workload_path("split.bpf.o")}});
  ASSERT_EQ(traffic.status, 0) << traffic.err;
  const Recording recording = finish();
  EXPECT_GT(recording.count([](const Stack& stack) {
    return stack.has(";veth_poll;") && stack.has("/first_part;");
  }),
            20)
      << recording.describe();
}

}  // namespace
}  // namespace sideband::test
