// Files that perf, Go and gperftools have just written, beside what their own tools make of them.

#include <nlohmann/json.hpp>
#include <sstream>

#include "support/record_fixture.hpp"

namespace sideband::test {
namespace {

class Import : public RecordFixture {
 protected:
  using Counts = std::map<std::string, double>;

  /// Go builds its own tools on their first use, so its cache is kept.
  std::string with_go(const std::string& script) {
    return shell(concat("export HOME=$PWD GOCACHE=", build_path("go-cache"), "; ", script));
  }

  /// `$PERF` records, and leaves nothing in the home folder.
  std::string with_perf(const std::string& script) {
    return shell(concat("PERF='perf record -q -N -F 999'; SHARES=", workload_path("shares"),
                        "; export HOME=$PWD; ", script));
  }

  Recording import_file(const std::string& file, std::vector<std::string> flags = {}) {
    fs::remove_all(out_);
    flags.insert(flags.begin(), {tool_path(), "import", "-o", out_, file});
    outcome_ = run(in_scratch(flags));
    EXPECT_EQ(outcome_.status, 0) << outcome_.err;
    return Recording{out_};
  }

  nlohmann::json report(const std::string& type) {
    return nlohmann::json::parse(run_tool({"report", "--json", "--type", type, out_}).out);
  }

  /// From lines that begin with a number and end with a name.
  static Counts counts_in(const std::string& text) {
    Counts counts;
    std::istringstream lines{text};
    for (std::string line; std::getline(lines, line);) {
      const std::string row{trim(line)};
      if (!row.empty() && std::isdigit(row.front()) != 0)
        counts[row.substr(row.rfind(' ') + 1)] += std::stod(row);
    }
    return counts;
  }

  static double sum(const Counts& counts) {
    double all = 0;
    for (const auto& [name, count] : counts) all += count;
    return all;
  }

  void expect_as_perf_reports(const Recording& recording) {
    const Counts perf = counts_in(
        with_perf("perf report -i perf.data --stdio -q --no-children -g none -F sample,sym"));
    EXPECT_EQ(recording.count(";"), sum(perf));
    for (const std::string name : {"workload::counting", "workload::compare"}) {
      EXPECT_EQ(recording.count([&](const Stack& stack) {
        const std::size_t leaf = stack.text.rfind(';', stack.text.size() - 2);
        return stack.text.compare(leaf + 1, name.size(), name) == 0;
      }),
                perf.at(name))
          << recording.describe();
    }
  }

  double pprof_total(const std::string& arguments) {
    return sum(counts_in(with_go("go tool pprof -top -nodefraction=0 " + arguments)));
  }
};

TEST_F(Import, PerfsDwarfStacksAreWholeHoweverTheyAreStored) {
  for (const char* const output : {"-o perf.data $SHARES 0.6", "-z -o perf.data $SHARES 0.6",
                                   "-o - sh -c \"exec $SHARES 0.6 >/dev/null\" >perf.data"}) {
    SCOPED_TRACE(output);
    with_perf(concat("$PERF -e cpu-clock --call-graph dwarf,32768 ", output));
    const Recording recording = import_file("perf.data");
    expect_as_perf_reports(recording);
    EXPECT_GE(recording.whole(), 98) << recording.describe();
    EXPECT_NEAR(recording.share(";main;workload::matching("), 30, 6) << recording.describe();
    EXPECT_THAT(recording.millis(";"), near(600, 60, stolen_.millis()));
  }
}

TEST_F(Import, PerfsFramePointersAndOtherEvents) {
  with_perf(
      "cc -O0 -fno-omit-frame-pointer $CHAIN -o chain;"
      "$PERF -e cpu-clock -e page-faults/period=1/ -g -o perf.data ./chain");
  const Recording recording = import_file("perf.data");
  EXPECT_GT(recording.share(";main;outer_call;inner_loop;"), 90) << recording.describe();
  EXPECT_GT(recording.whole(), 90);
  const Counts events = counts_in(with_perf("perf script -i perf.data -G -F period,event"));
  EXPECT_EQ(report("cpu")["cpu"]["total"]["cpu_ns"], events.at("cpu-clock:"));
  EXPECT_EQ(report("probe")["probes"][0]["hits"], events.at("page-faults/period=1/:"));
}

TEST_F(Import, PerfOfTheWholeSystemKeepsProcessesApart) {
  SIDEBAND_NEEDS(bpf);
  with_perf("$PERF -e cpu-clock -a -g -o perf.data sh -c \"$SHARES 0.3; $SHARES 0.3\"");
  const Recording recording = import_file("perf.data");
  expect_as_perf_reports(recording);
  EXPECT_THAT(recording.millis_by_pid("workload::counting"), SizeIs(2));
}

TEST_F(Import, PerfThatWasKilledOrCutKeepsWhatItWrote) {
  with_perf(
      "$PERF -e cpu-clock --call-graph dwarf -o perf.data sh -c \"$SHARES 0.6; kill -9 \\$PPID\" "
      "|| true");
  const Recording killed = import_file("perf.data");
  EXPECT_THAT(outcome_.err, HasSubstr("perf did not finish it"));
  EXPECT_GT(killed.count(";main;workload::matching("), 100) << killed.describe();
  fs::resize_file(scratch_ / "perf.data", fs::file_size(scratch_ / "perf.data") / 2 + 3);
  EXPECT_NEAR(import_file("perf.data").millis(";") / killed.millis(";"), 0.5, 0.1);
}

TEST_F(Import, AnotherBuildIsNamedAndGivesNoNames) {
  with_perf(
      "cc -O2 -Wl,--build-id $CHAIN -o chain; $PERF -e cpu-clock -o perf.data ./chain;"
      "mkdir kept; mv chain kept");
  EXPECT_EQ(import_file("perf.data").count("inner_loop"), 0);
  EXPECT_THAT(outcome_.err, HasSubstr("/chain has no names: the file is missing"));
  shell("cc -O2 -Wl,--build-id -Dinner_loop=other_loop -Douter_call=other_call -g $CHAIN -o chain");
  EXPECT_EQ(import_file("perf.data").count("_loop"), 0);
  EXPECT_THAT(outcome_.err, HasSubstr("/chain has no names: the file here is another build"));
  EXPECT_GT(import_file("perf.data", {"--debug-dir", "kept"}).share("inner_loop"), 50);

  const Outcome refused = run(in_scratch({tool_path(), "report", "perf.data"}));
  EXPECT_NE(refused.status, 0);
  EXPECT_THAT(refused.err, HasSubstr("sideband import"));
}

TEST_F(Import, PerfsBpfProgramsHaveLinesAfterTheyAreGone) {
  SIDEBAND_NEEDS(bpf);
  with_perf(concat(R"(printf 'load\nrun 0.6\n' | $PERF -e cpu-clock -g -o perf.data )",
                   workload_path("bpf_runner"), " ", workload_path("split.bpf.o")));
  EXPECT_GT(import_file("perf.data").share("bpf:known_split_of_three_lines"), 50);
  EXPECT_THAT(run_tool({"progs", out_}).out, HasSubstr("known_split_of_three_lines"));
  const auto annotation = nlohmann::json::parse(
      run_tool({"annotate", "--json", "known_split_of_three_lines", out_}).out);
  EXPECT_THAT(annotation["hottest_lines"][0]["source"].get<std::string>(), EndsWith("// half"));
}

TEST_F(Import, GoKeepsItsTotalsAndLabelsAndTakesTheExportForPgo) {
  with_go(R"(cp "$SOURCES"/work.go "$SOURCES"/own_profiles.go .
           go build -o work work.go own_profiles.go; ./work 1)");
  import_file("heap.pprof");
  EXPECT_EQ(report("heap")["heap"]["total"]["inuse_space_bytes"],
            pprof_total("-unit B -sample_index inuse_space heap.pprof"));
  EXPECT_EQ(report("alloc")["alloc"]["total"]["alloc_space_bytes"],
            pprof_total("-unit B -sample_index alloc_space heap.pprof"));
  const Recording recording = import_file("cpu.pprof");
  EXPECT_EQ(recording.millis(";"), pprof_total("-unit ms cpu.pprof"));
  EXPECT_GT(recording.share(";main.outer;main.heavy;main.spin;"), 30) << recording.describe();
  EXPECT_THAT(report("cpu")["own_code"].dump(),
              AllOf(HasSubstr("main.spin"), Not(HasSubstr("\"runtime."))));
  const auto labelled =
      nlohmann::json::parse(run_tool({"report", "--json", "--label", "route=/pay", out_}).out);
  EXPECT_EQ(labelled["cpu"]["total"]["cpu_ns"],
            pprof_total("-unit ns -tagfocus route=/pay cpu.pprof"));

  record({"./work", "1"});
  EXPECT_THAT(
      with_go(concat(tool_path(), " export -o own.pprof out; ", "go tool preprofile -i own.pprof")),
      HasSubstr("main.heavy\nmain.spin\n0 "));
}

TEST_F(Import, GperftoolsCpuAndHeap) {
  const std::string shares = workload_path("shares");
  shell(concat("LD_PRELOAD=libprofiler.so.0 CPUPROFILE=cpu.prof ", shares, " 1"));
  const Recording recording = import_file("cpu.prof");
  EXPECT_EQ(recording.millis(";"), pprof_total(concat("-unit ms ", shares, " cpu.prof")));
  EXPECT_GT(recording.count(";main;workload::matching("), 5) << recording.describe();

  shell(concat("LD_PRELOAD=libtcmalloc.so.4 HEAPPROFILE=heap ", shares, " 0.1"));
  import_file("heap.0001.heap");
  const nlohmann::json allocated = report("alloc");
  EXPECT_EQ(allocated["alloc"]["total"]["alloc_space_bytes"],
            pprof_total(concat("-unit B -sample_index alloc_space ", shares, " heap.0001.heap")));
  EXPECT_THAT(allocated["functions"].dump(), HasSubstr("workload::matching"));
}

TEST_F(Import, DumpsOfOneProcessCountOnceAndShowWhatGrows) {
  const auto dump = [&](const std::string& name, int second, const std::string& lines) {
    write_whole(scratch_ / name,
                concat("heap profile: 0: 0 [0: 0] @ heapprofile\n", lines, "MAPPED_LIBRARIES:\n"));
    shell(concat("touch -d @", std::to_string(1'700'000'000 + second), " ", name));
  };
  dump("c", 0, "1: 1000 [1: 1000] @ 0x10\n");
  dump("b", 10, "2: 2000 [3: 3000] @ 0x10\n0: 0 [1: 50] @ 0x20\n");
  dump("a", 20, "3: 3000 [5: 5000] @ 0x10\n0: 0 [1: 50] @ 0x20\n");
  import_file("a", {"b", "c", "--service", "shop"});
  EXPECT_EQ(report("alloc")["alloc"]["total"]["alloc_space_bytes"], 5050);
  EXPECT_EQ(report("heap")["heap"]["total"]["inuse_space_bytes"], 3000);
  EXPECT_EQ(report("heap")["growth"]["stacks"][0]["bytes_per_second"], 100);

  dump("other", 15, "0: 0 [2: 7] @ 0x10\n");
  import_file("a", {"b", "c", "other"});
  EXPECT_EQ(report("alloc")["alloc"]["total"]["alloc_space_bytes"], 5057);
  EXPECT_THAT(
      run_tool({"diff", "--type", "alloc", "--normalize", "time", files_in(out_).at(1), out_}).err,
      HasSubstr("how long"));
}

}  // namespace
}  // namespace sideband::test
