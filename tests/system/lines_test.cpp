#include <iostream>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/format/decode.hpp"
#include "support/samples.hpp"

namespace sideband::test {
namespace {

class Lines : public Test, public WithParamInterface<std::string> {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  void shell(const std::string& script) const {
    const Outcome outcome =
        run({.command = {"bash", "-e", "-c", script}, .folder = scratch_.path()});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  /// Leaves `program` stripped, and its debug file in `debug/` under a name that says nothing.
  void record_stripped(const std::map<std::string, std::string>& environment = {}) const {
    static_cast<void>(scratch_.copy_in(workload_path("inlined_" + GetParam()), "program"));
    shell(
        R"(mkdir -p debug/deep; objcopy --only-keep-debug --compress-debug-sections program debug/deep/symbols; strip program
             id=$(eu-readelf -n program | awk '/Build ID/ { print $3 }')
             mkdir -p by-id/.build-id/${id:0:2} served/buildid/$id
             cp debug/deep/symbols by-id/.build-id/${id:0:2}/${id:2}.debug; cp debug/deep/symbols served/buildid/$id/debuginfo)");
    EXPECT_EQ(run(profiled({scratch_ / "program"}, out_, environment)).status, 0);
  }

  [[nodiscard]] Profile exported(std::vector<std::string> options,
                                 const std::map<std::string, std::string>& environment = {}) {
    options.insert(options.begin(), {tool_path(), "export", "-o", scratch_ / "profile.gz", out_});
    const Outcome outcome = run({options, environment});
    EXPECT_EQ(outcome.status, 0);
    errors_ = outcome.err;
    return *decode<Profile>(run({{"gzip", "-dc", scratch_ / "profile.gz"}}).out);
  }

  /// For each address, the functions, files and lines from the inside out.
  using Places = std::map<std::uint64_t, std::vector<std::string>>;

  static Places places_in(const Profile& profile) {
    Places places;
    for (const Location& location : profile.locations) {
      if (location.mapping == MappingId{} ||
          !profile.at(profile.at(location.mapping).file).ends_with("/program") ||
          location.lines.back().line == 0)
        continue;
      std::vector<std::string>& place = places[location.address] = {};
      for (const Line& line : location.lines) {
        const Function& function = profile.at(line.function);
        // The others name the outermost as DWARF does, and we as the symbol table does.
        if (&line != &location.lines.back()) place.push_back(profile.at(function.system_name));
        place.push_back(
            concat(base_name(profile.at(function.file)), ":", std::to_string(line.line)));
      }
    }
    return places;
  }

  [[nodiscard]] Places ask(const std::string& tool, const Places& wanted) const {
    std::vector<std::string> command{tool, "-a", "-f", "-i", "-e", scratch_ / "debug/deep/symbols"};
    for (const auto& [address, place] : wanted) command.push_back("0x" + hex(address));
    const std::string answer = run({command}).out;
    const std::vector<std::string_view> rows = split(answer, '\n');
    Places places;
    std::uint64_t address = 0;
    for (std::size_t at = 0; at + 1 < rows.size(); at += rows[at].starts_with("0x") ? 1U : 2U) {
      if (rows[at].starts_with("0x")) {
        address = parse_unsigned(rows[at].substr(2), 16).value_or(0);
        continue;
      }
      if (at + 2 < rows.size() && !rows[at + 2].starts_with("0x") && !rows[at + 2].empty())
        places[address].emplace_back(rows[at].substr(0, rows[at].find(" inlined at")));
      std::string_view place = base_name(rows[at + 1]);
      const std::string_view file = take_until(place, ':');
      const std::string_view line = place.substr(0, place.find_first_of(": "));
      places[address].push_back(concat(file, ":", line == "?" ? "0" : line));
    }
    return places;
  }

  /// elfutils 0.188 finds no function inside a namespace, which is where Clang puts them, and takes
  /// the wrong one of a few inlined copies. There binutils decides.
  void expect_agreement(const Profile& profile) const {
    const Places ours = places_in(profile);
    Places elfutils = ask("eu-addr2line", ours);
    Places binutils = ask("addr2line", ours);
    std::size_t agreed = 0;
    std::size_t longest = 0;
    for (const auto& [address, place] : ours) {
      longest = std::max(longest, place.size());
      agreed += place == elfutils[address] ? 1U : 0U;
      EXPECT_THAT(place, AnyOf(Eq(elfutils[address]), Eq(binutils[address]))) << hex(address);
    }
    std::cout << agreed << " of " << ours.size() << " addresses as eu-addr2line has them\n";
    EXPECT_GT(ours.size(), 14U);
    EXPECT_GE(longest, 7U);
    EXPECT_GE(agreed + 5, GetParam() == "gcc" ? ours.size() : 0);
  }

  Scratch scratch_;
  std::string out_ = scratch_ / "out";
  std::string errors_;
};

TEST_P(Lines, InTheAgentAgreeWithAddr2line) {
  record_stripped({{"SIDEBAND_SYMBOLS", "lines"},
                   {"SIDEBAND_DEBUG_DIRS", scratch_ / "by-id"},
                   {"SIDEBAND_INTERVAL", "100ms"}});
  expect_agreement(exported({}));
  EXPECT_GT(Samples{out_}
                .with(";workload::middle(unsigned long);workload::innermost(unsigned long);")
                .count(),
            20);
}

TEST_P(Lines, InTheToolAgreeWithAddr2lineAndComeOnlyFromTheSameBuild) {
  record_stripped();
  expect_agreement(exported({"--debug-dir", scratch_ / "debug"}));
  expect_agreement(exported({}, {{"DEBUGINFOD_URLS", "file://" + scratch_ / "served"},
                                 {"DEBUGINFOD_CACHE_PATH", scratch_ / "cache"}}));
  EXPECT_THAT(
      run_tool({"report", "--debug-dir", scratch_ / "by-id", "--function", "innermost", out_}).out,
      AllOf(HasSubstr("workload::middle"), HasSubstr("inlined.cpp:")));

  shell(concat("for file in served/*/*/debuginfo by-id/.build-id/*/*; do cp ",
               workload_path("probed_gcc"), " $file; done"));
  const Profile unnamed = exported({"--debug-dir", scratch_ / "by-id"},
                                   {{"DEBUGINFOD_URLS", "file://" + scratch_ / "served"},
                                    {"DEBUGINFOD_CACHE_PATH", scratch_ / "other"}});
  EXPECT_THAT(unnamed.strings,
              AllOf(Contains(StartsWith("program+0x")), Each(Not(HasSubstr(".cpp")))));
  EXPECT_THAT(errors_, AllOf(HasSubstr("no file under --debug-dir"),
                             HasSubstr("debuginfod sent another build")));
}

TEST_P(Lines, CopyWithOnlySymbolsHidesNoDebugFile) {
  record_stripped();
  shell("mkdir symbols; strip -g -o symbols/program " + workload_path("inlined_" + GetParam()));
  expect_agreement(exported({"--debug-dir", scratch_ / "symbols"},
                            {{"DEBUGINFOD_URLS", "file://" + scratch_ / "served"},
                             {"DEBUGINFOD_CACHE_PATH", scratch_ / "cache"}}));
}

INSTANTIATE_TEST_SUITE_P(All, Lines, Values("gcc", "clang"));

class GccLines : public Lines {};

TEST_P(GccLines, DwzFileIsFoundInAnUnpackedPackageAndByDebuginfod) {
  record_stripped();
  const Places plain = places_in(exported({"--debug-dir", scratch_ / "debug"}));
  shell(R"(file=$(echo by-id/.build-id/*/*); mkdir by-id/.dwz
           objcopy --decompress-debug-sections $file; cp $file twin
           dwz -m by-id/.dwz/shared.debug -M /usr/lib/debug/.dwz/shared.debug $file twin
           cp $file served/buildid/*/debuginfo
           id=$(eu-readelf -n by-id/.dwz/shared.debug | awk '/Build ID/ { print $3 }')
           mkdir served/buildid/$id; cp by-id/.dwz/shared.debug served/buildid/$id/debuginfo)");
  EXPECT_GT(plain.size(), 14U);
  EXPECT_EQ(places_in(exported({"--debug-dir", scratch_ / "by-id"})), plain) << errors_;
  EXPECT_EQ(places_in(exported({}, {{"DEBUGINFOD_URLS", "file://" + scratch_ / "served"},
                                    {"DEBUGINFOD_CACHE_PATH", scratch_ / "cache"}})),
            plain)
      << errors_;
  shell("rm -r by-id/.dwz");
  EXPECT_THAT(places_in(exported({"--debug-dir", scratch_ / "by-id"})), IsEmpty());
  EXPECT_THAT(errors_, HasSubstr("its dwz file /usr/lib/debug/.dwz/shared.debug is missing"));
}

TEST_P(GccLines, InlinedLambdaIsNamedWithItsFile) {
  record_stripped();
  EXPECT_THAT(exported({"--debug-dir", scratch_ / "debug"}).strings,
              Contains("operator()@inlined.cpp"));
}

INSTANTIATE_TEST_SUITE_P(All, GccLines, Values("gcc"));

/// The image stands in for the running kernel's: it has its build id, is linked elsewhere, and has
/// one made-up function with one line where `vfork` is.
TEST_F(Lines, KernelImageIsPlacedByItsTextAndUsedOnlyForItsBuild) {
  SIDEBAND_NEEDS(kernel_sampling);
  shell(concat("id=", kernel_build_id(), R"sh(
    read -r text _ < <(grep -w _stext /proc/kallsyms)
    { read -r start _; read -r end _; } < <(grep -w -A1 kernel_clone /proc/kallsyms)
    printf '%s\n' .text ".skip $((0x$start - 0x$text))" '.type made_up,%function' made_up: \
      ".rept $(((0x$end - 0x$start) / 4)); nop; .balign 4; .endr" '.size made_up, . - made_up' >kernel.s
    as -g kernel.s -o kernel.o
    ld kernel.o -e 0 -Ttext=0x1000000 --build-id=0x$id -o vmlinux
    ld kernel.o -e 0 -Ttext=0x1000000 --build-id=0x0123456789 -o other)sh"));
  const Launch late = profiled({workload_path("frames_bfd_pie"), "vfork"}, out_,
                               {{"SIDEBAND_VMLINUX", scratch_ / "other"}});
  EXPECT_THAT(run(late).err, HasSubstr("SIDEBAND_VMLINUX is not used"));
  const std::int64_t expected = Samples{out_}.with(";kernel_clone;").count();
  const auto report =
      nlohmann::json::parse(run_tool({"report", "--json", "--vmlinux", scratch_ / "vmlinux",
                                      "--function", "made_up", out_})
                                .out);
  EXPECT_GT(expected, 20);
  EXPECT_EQ(report["cpu"]["total"]["samples"], expected);
  EXPECT_THAT(report["lines"].dump(), HasSubstr("kernel.s"));
  EXPECT_THAT(exported({"--vmlinux", scratch_ / "other"}).strings, Not(Contains("made_up")));
  EXPECT_THAT(errors_, HasSubstr("--vmlinux is not used"));

  run(profiled(late.command, scratch_ / "early", {{"SIDEBAND_VMLINUX", scratch_ / "vmlinux"}}));
  const Samples early{scratch_ / "early"};
  EXPECT_GT(early.with(";made_up;").count(), 20) << early.describe();
  EXPECT_EQ(early.with(";kernel_clone;").count(), 0);
}

}  // namespace
}  // namespace sideband::test
