// Programs and readers that we did not write.

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/servers.hpp"

namespace sideband::test {
namespace {

TEST(RealInput, RedisUnderLoadHasWholeStacks) {
  SIDEBAND_NEEDS(user_sampling);
  const Scratch scratch;
  const std::string port = free_port();
  Process server{
      {{tool_path(), "record", "-o", scratch / "out", "--hz", "999", "--", "redis-server", "--bind",
        "127.0.0.1", "--port", port, "--save", "", "--dir", scratch.path(), "--logfile", "log"}}};
  EXPECT_TRUE(eventually([&] { return run({{"redis-cli", "-p", port, "ping"}}).out == "PONG\n"; }));
  EXPECT_EQ(run({{"redis-benchmark", "-p", port, "-q", "-n", "100000", "-P", "8", "-t",
                  "set,get,lpush,zadd,lrange_100"}})
                .status,
            0);
  ::kill(server.pid(), SIGTERM);  // `record` passes it on.
  EXPECT_EQ(server.finish().status, 0);

  const Recording recording{scratch / "out"};
  std::cout << recording.count(";") << " samples, whole " << recording.whole() << "%\n";
  EXPECT_GT(recording.count(";"), 500);
  EXPECT_GE(recording.whole(), 99) << recording.describe();
  EXPECT_GT(recording.share(";main;aeMain;"), 70) << recording.describe();
  EXPECT_GT(recording.count(";processCommand;call;lrangeCommand;"), 50) << recording.describe();
}

/// Samples by function: flat, then cumulative.
using Table = std::map<std::string, std::pair<std::int64_t, std::int64_t>>;

Table pprof_table(const std::string& file, const Scratch& scratch) {
  const Outcome outcome =
      run({{"/usr/bin/go", "tool", "pprof", "-top", "-nodefraction=0", "-nodecount=0",
            "-symbolize=none", "-sample_index=samples", "-tagfocus=scope=self", file},
           {{"HOME", scratch.path()}, {"GOROOT", ""}}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  Table table;
  std::istringstream rows{outcome.out.substr(outcome.out.find("cum%") + 4)};
  std::string percent;
  std::string name;
  for (std::int64_t flat = 0, cumulative = 0;
       rows >> flat >> percent >> percent >> cumulative >> percent && std::getline(rows, name);) {
    table[std::string{trim(name)}] = {flat, cumulative};
  }
  table.erase("[truncated]");
  return table;
}

Table report_table(const std::string& path) {
  Table table;
  const auto report = nlohmann::json::parse(run_tool({"report", "--json", path}).out);
  for (const auto& row : report["functions"]) {
    auto& [flat, cumulative] = table[row["name"]];
    flat += row["self"]["samples"].get<std::int64_t>();
    cumulative = std::max(cumulative, row["total"]["samples"].get<std::int64_t>());
  }
  return table;
}

/// pprof merges functions of one name across modules, so only their flat counts can be compared.
void expect_agreement(const Table& pprof, const Table& report, const std::string& caller) {
  ASSERT_EQ(pprof.size(), report.size());
  for (const auto& [name, counts] : report) {
    ASSERT_TRUE(pprof.contains(name)) << name;
    EXPECT_EQ(pprof.at(name).first, counts.first) << name;
  }
  EXPECT_EQ(pprof.at(caller), report.at(caller));
  EXPECT_GT(report.at(caller).second, 100);
}

TEST(RealReaders, PprofAgreesWithTheReport) {
  SIDEBAND_NEEDS(user_sampling);
  const Scratch scratch;
  run(profiled({workload_path("shares"), "1"}, scratch / "out", {{"SIDEBAND_INTERVAL", "200ms"}}));
  ASSERT_EQ(run_tool({"export", "--format", "pprof", "-o", scratch / "out.pb.gz", scratch / "out"})
                .status,
            0);
  expect_agreement(pprof_table(scratch / "out.pb.gz", scratch), report_table(scratch / "out"),
                   "workload::sorting(double)");
}

TEST(RealReaders, OneDecompressedBatchIsAPprofProfile) {
  SIDEBAND_NEEDS(user_sampling);
  const Scratch scratch;
  run(profiled({workload_path("shares"), "1"}, scratch / "out", {{"SIDEBAND_INTERVAL", "1h"}}));
  ASSERT_EQ(
      run({{"zstd", "-d", files_in(scratch / "out").at(0), "-o", scratch / "batch.pb"}}).status, 0);
  expect_agreement(pprof_table(scratch / "batch.pb", scratch), report_table(scratch / "out"),
                   "workload::sorting(double)");
}

TEST(RealReaders, PprofShowsBpfLinesOfBothScopes) {
  const Scratch scratch;
  run_tool({"export", "-o", scratch / "out.pb.gz", source_path("tests/data/format-1.sband")});
  const Outcome outcome = run(
      {{"/usr/bin/go", "tool", "pprof", "-top", "-lines", "-nodefraction=0", scratch / "out.pb.gz"},
       {{"HOME", scratch.path()}, {"GOROOT", ""}}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, ContainsRegex("bpf:request_firewall/is_denied [^ ]*filters.bpf.c:25"));
  EXPECT_THAT(outcome.out, ContainsRegex("bpf:reply_audit/fingerprint [^ ]*filters.bpf.c:15"));
}

TEST(RealReaders, ProtocKnowsEveryFieldByTheDocumentedSchema) {
  const Outcome outcome =
      run({{"bash", "-o", "pipefail", "-c",
            R"(zstd -dc "$1" | protoc -I "$2" --decode=sideband.Batch sideband.proto)", "bash",
            source_path("tests/data/format-1.sband"), source_path("docs")}});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  for (const char* const field :
       {"version: 1", "sampler: \"perf\"", "name: \"request_firewall\""}) {
    EXPECT_NE(outcome.out.find(field), std::string::npos) << field;
  }
  for (const std::string_view line : split(outcome.out, '\n')) {
    ASSERT_FALSE(line.front() >= '0' && line.front() <= '9') << "undocumented field " << line;
  }
}

TEST(Demo, PrintsAReport) {
  SIDEBAND_NEEDS(bpf);
  const Scratch scratch;
  const Outcome outcome =
      run({{source_path("examples/demo.sh"), build_path()}, {{"TMPDIR", scratch.path()}}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("shop::find_matches"), HasSubstr("request_firewall"),
                                 HasSubstr("filters.bpf.c:25"), HasSubstr("shop::remember"),
                                 HasSubstr("shop::history_lock"), Not(HasSubstr("as root"))));
}

TEST(Demo, WithoutPrivilegeSaysWhatRootWouldAdd) {
  const Scratch scratch;
  Launch launch{{source_path("examples/demo.sh"), build_path()}, {{"TMPDIR", scratch.path()}}};
  launch.denied_calls = {SYS_bpf, SYS_perf_event_open, SYS_timer_create};
  const Outcome outcome = run(launch);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("a stored recording"), HasSubstr("shop::find_matches"),
                                 HasSubstr("Run the demo as root")));
}

}  // namespace
}  // namespace sideband::test
