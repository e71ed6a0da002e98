// Another process's BPF programs, resolved to function and source line.

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "sideband/detail/format/decode.hpp"
#include "support/bpf_fixture.hpp"
#include "views/summary.hpp"

namespace sideband::test {
namespace {

constexpr const char* kProgram = "bpf:known_split_of_three_lines";

class Bpf : public BpfFixture {
 protected:
  static std::int64_t line_with(const std::string& comment) {
    const std::string source = read_whole(source_path("tests/workloads/split.bpf.c"));
    return static_cast<std::int64_t>(count_lines(source.substr(0, source.find(comment)))) + 1;
  }

  /// 2,000 samples put one standard error of a half at 1.1 points.
  void expect_known_split(const Recording& recording, const std::string& id) const {
    const tool::Summary summary = tool::summarize(recording.merged());
    const auto expect_line = [&](const char* function, const std::string& comment, double share) {
      const auto row =
          std::find_if(summary.lines.begin(), summary.lines.end(), [&](const auto& at) {
            return std::to_string(raw(at.program->info.id)) == id && at.line == line_with(comment);
          });
      ASSERT_NE(row, summary.lines.end()) << comment << recording.describe();
      const double measured = tool::percent(row->total.weight, row->program->total.weight);
      std::cout << comment << ": " << measured << "%\n";
      EXPECT_NEAR(measured, share, 5);
      EXPECT_EQ(row->function, concat(kProgram, "/", function));
      EXPECT_THAT(row->file, EndsWith("split.bpf.c"));
      EXPECT_THAT(row->text, AllOf(StartsWith("SPIN(value"), EndsWith(comment)));
    };
    expect_line("first_part", "// half", 50);
    expect_line("second_part", "// one quarter", 25);
    expect_line("second_part", "// another quarter", 25);
    EXPECT_THAT(static_cast<double>(recording.count(kProgram)), near(2000, 300, stolen_.millis()));
  }

  static bool is_loaded(const std::string& id) {
    const int fd = ::bpf_prog_get_fd_by_id(static_cast<std::uint32_t>(std::stoul(id)));
    return fd >= 0 && ::close(fd) == 0;
  }
};

TEST_F(Bpf, ProgramLoadedBeforeTheAgent) {
  Process other{runner()};
  const std::string id = other.ask("load");
  start_agent(service());
  other.ask("run 2");
  const Recording recording = finish();
  expect_known_split(recording, id);

  // Only the kernel's side of the other process, under its name and outside the service's total.
  for (const Stack& stack : recording.stacks()) {
    if (!stack.has(kProgram)) continue;
    EXPECT_TRUE(stack.host);
    EXPECT_EQ(stack.thread, "bpf_runner");
    EXPECT_THAT(stack.text, AnyOf(StartsWith(";entry_SYSCALL_64"), StartsWith(";bpf:")));
    EXPECT_THAT(stack.text, Not(HasSubstr("workload::")));
  }
  // The kernel finds no caller from the few instructions that make and leave a program's frame.
  EXPECT_GT(recording.share(";entry_SYSCALL_64", kProgram), 99);
  EXPECT_LT(tool::summarize(recording.merged()).service.time(), std::chrono::seconds{1});
  EXPECT_GT(recording.count(concat(";", kProgram, ";", kProgram, "/first_part;")), 500);
}

TEST_F(Bpf, ProgramLoadedAfterTheAgentAndUnloadedBeforeTheFlush) {
  start_agent(service("auto"));
  Process other{runner()};
  const std::string id = other.ask("load");
  other.ask("run 2");
  other.ask("unload");
  EXPECT_TRUE(eventually([&] { return !is_loaded(id); })) << "the agent keeps the program loaded";
  expect_known_split(finish(), id);
}

TEST_F(Bpf, SystemNamesAreTheKernelsSymbols) {
  Process other{runner()};
  other.ask("load");
  start_agent(service());
  other.ask("run 0.3");
  const std::string kallsyms = read_whole("/proc/kallsyms");
  const Recording recording = finish();
  ASSERT_GT(recording.count(concat(kProgram, "/first_part;")), 0);
  ASSERT_FALSE(recording.merged().programs.all().empty());
  for (const tool::MergedProgram& program : recording.merged().programs.all()) {
    EXPECT_THAT(program.info.functions, Not(IsEmpty())) << program.info.name;
    for (const BpfFunction& function : program.info.functions) {
      EXPECT_TRUE(kallsyms.find(concat(hex(function.address), " t ", function.symbol, "\t")) !=
                  std::string::npos)
          << function.symbol;
    }
  }
}

TEST_F(Bpf, OwnProgramHasOneStackFromMainAndIsCountedOnce) {
  for (const char* const mode : {"self", "host"}) {
    const std::string dir = scratch_ / mode;
    Process service{profiled(runner().command, dir, {{"SIDEBAND_BPF", mode}})};
    const std::string id = service.ask("load");
    service.ask("run 2");
    service.finish();
    const Recording recording{dir};
    expect_known_split(recording, id);
    EXPECT_EQ(recording.health().bpf, mode);
    EXPECT_EQ(recording.count(kProgram), recording.count([](const Stack& stack) {
      return !stack.host && stack.text.starts_with(";_start;") && stack.has("run_program") &&
             stack.has(kProgram);
    })) << recording.describe();
  }
}

TEST_F(Bpf, SelfAndOffLeaveOtherProcessesAlone) {
  // With "host", the same steps show that there is something to leave alone.
  for (const std::string mode : {"host", "self", "off"}) {
    fs::remove_all(out_);
    start_agent(service(mode));
    Process other{runner()};
    other.ask("load");
    other.ask("run 0.3");
    agent_->ask("work");
    const Recording recording = finish();
    EXPECT_GT(recording.count("workload::before"), 250) << mode << recording.describe();
    EXPECT_EQ(recording.health().bpf, mode);
    if (mode == "host") {
      EXPECT_GT(recording.count(kProgram), 150);
    } else {
      EXPECT_EQ(recording.count("bpf:"), 0) << mode;
    }
  }
}

TEST_F(Bpf, TwoAgentsInOneFolderCountAProgramOnce) {
  start_agent(service());
  Process second{profiled(runner().command, out_, {{"SIDEBAND_BPF", "host"}})};
  second.ask("load");
  second.ask("run 1");
  second.finish();
  const Recording recording = finish();
  const tool::Summary summary = tool::summarize(recording.merged());
  ASSERT_FALSE(summary.programs.empty());
  EXPECT_THAT(static_cast<double>(summary.programs.front()->total.samples),
              near(1000, 200, stolen_.millis()));
}

TEST_F(Bpf, ReusedAddressesGiveTheNameOfTheirTime) {
  start_agent(service());
  Process other{
      {{workload_path("bpf_runner"), workload_path("left.bpf.o"), workload_path("right.bpf.o")}}};
  other.ask("alternate 60 0.01");
  const Recording recording = finish();
  for (const std::string name : {"left", "right"}) {
    const std::int64_t named = recording.count(";bpf:" + name);
    EXPECT_GT(named, 150) << recording.describe();
    EXPECT_EQ(named, recording.count([&](const Stack& stack) {
      return stack.thread == name && stack.has(";bpf:" + name);
    })) << recording.describe();
  }
  std::set<std::uint64_t> addresses;
  for (const tool::MergedProgram& program : recording.merged().programs.all()) {
    addresses.insert(program.info.functions.front().address);
  }
  EXPECT_LT(addresses.size(), recording.merged().programs.all().size()) << "no address was reused";
}

TEST_F(Bpf, WithoutProgramAccessKeepsNamesAndSaysWhy) {
  Launch launch = service();
  launch.denied_calls = {SYS_bpf};
  start_agent(launch);
  Process other{runner()};
  other.ask("load");
  other.ask("run 0.5");
  EXPECT_THAT(agent_->errors(), AllOf(HasSubstr("no source lines"), HasSubstr("seccomp filter")));
  const Recording recording = finish();
  EXPECT_GT(recording.count(concat(kProgram, "/second_part;")), 150) << recording.describe();
  EXPECT_GT(count_of(recording.health().gaps, "programs_unread"), 0U);
  EXPECT_THAT(run_tool({"report", out_}).out, HasSubstr("(no line info)"));
}

TEST_F(Bpf, BulkyPartsAreStoredOnceAndSufficeForAnnotation) {
  Launch launch = service();
  launch.environment["SIDEBAND_INTERVAL"] = "200ms";
  start_agent(launch);
  Process other{runner()};
  const std::string id = other.ask("load");
  other.ask("run 1");
  finish();

  const Stored stored = read_stored(out_);
  std::vector<ProgramRecord> records;
  for (const Profile& batch : stored.batches) {
    for (const ProgramRecord& record : batch.extension->programs) {
      if (std::to_string(raw(record.info.id)) == id && record.mapping != MappingId{})
        records.push_back(record);
    }
  }
  ASSERT_GE(records.size(), 3U);
  const auto part = [&](const Binary& key) {
    const auto matches = [&](const Part& at) { return at.key.bytes == key.bytes; };
    EXPECT_EQ(std::count_if(stored.parts.begin(), stored.parts.end(), matches), 1);
    const auto found = std::find_if(stored.parts.begin(), stored.parts.end(), matches);
    return found == stored.parts.end() ? std::string{} : found->content.bytes;
  };
  const ProgramInfo& info = records.back().info;
  const PartKeys& keys = records.back().parts;
  EXPECT_EQ(info.type_name, "xdp");
  EXPECT_EQ(info.kernel_name, "known_split_of_");
  EXPECT_GT(info.load_time.count(), 0);
  EXPECT_EQ(part(keys.machine_code).size(), info.bytes_jited);
  EXPECT_EQ(part(keys.instructions).size(), info.bytes_xlated);

  const std::string bytes = part(keys.btf);
  btf* const parsed = ::btf__new(bytes.data(), static_cast<std::uint32_t>(bytes.size()));
  ASSERT_NE(parsed, nullptr);
  EXPECT_GT(::btf__find_by_name(parsed, "second_part"), 0);
  const std::vector<BpfLine> lines = decode<LineTable>(part(keys.lines))->lines;
  EXPECT_TRUE(std::any_of(lines.begin(), lines.end(), [&](const BpfLine& line) {
    return std::string_view{::btf__str_by_offset(parsed, line.text)}.ends_with("// half");
  }));
  ::btf__free(parsed);
}

TEST_F(Bpf, DebiansXdpFilterResolvesToFileAndLine) {
  Process other{{{workload_path("bpf_runner"), "/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_alw_all.o"}}};
  other.ask("load");
  start_agent(service());
  other.ask("run 1.5");
  const Recording recording = finish();
  std::int64_t with_line = 0;
  std::set<std::string> files;
  for (const tool::LineRow& row : tool::summarize(recording.merged()).lines) {
    if (row.function != "bpf:xdpfilt_alw_all" || row.line == 0) continue;
    with_line += row.total.samples;
    files.emplace(base_name(row.file));
  }
  const std::int64_t samples = recording.count(";bpf:xdpfilt_alw_all;");
  std::cout << with_line << " of " << samples << " samples have a line\n";
  EXPECT_GT(samples, 100) << recording.describe();
  EXPECT_GT(with_line, samples / 2);  // Its compiler gave some instructions line 0.
  EXPECT_THAT(files, Contains("xdpfilt_prog.h"));
  EXPECT_THAT(run_tool({"report", out_}).out, ContainsRegex("xdpfilt_prog.h:[1-9]"));
}

}  // namespace
}  // namespace sideband::test
