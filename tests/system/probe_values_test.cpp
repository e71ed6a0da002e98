#include <iostream>

#include <map>
#include <string>

#include "support/samples.hpp"

namespace sideband::test {
namespace {

/// Where debug info misleads, a value is right or unavailable.
class ProbeValues : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(bpf); }

  static std::string line(const std::string& comment) {
    const std::string source = read_whole(source_path("tests/workloads/misleading.cpp"));
    return concat("misleading.cpp:",
                  std::to_string(1 + count_lines(source.substr(0, source.find("// " + comment)))));
  }

  /// The labels of the only hit; none if the probe was refused.
  std::map<std::string, std::string> hit(const std::string& build, const std::string& definition,
                                         std::map<std::string, std::string> environment = {}) {
    const Scratch scratch;
    environment["SIDEBAND_PROBES"] = definition;
    const Outcome outcome =
        run(profiled({workload_path("misleading_" + build)}, scratch.path(), environment));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    errors_ = outcome.err;
    std::cout << errors_;
    const Samples all{scratch.path(), BatchKind::probe};
    EXPECT_LE(all.count(), 1) << all.describe();
    if (all.count() == 0) return {};
    return all.entries().front().labels;
  }

  std::string errors_;
};

TEST_F(ProbeValues, LinesThatShareAnInstructionHaveTheirOwnValues) {
  for (const std::string build : {"gcc", "dwarf4"}) {
    EXPECT_EQ(hit(build, concat("a=", line("before the first raise"), " number"))["number"], "100");
    EXPECT_EQ(hit(build, concat("a=", line("before the second raise"), " number"))["number"],
              "105");
    EXPECT_EQ(hit(build, concat("a=", line("after both raises"), " number"))["number"], "125");
  }
}

TEST_F(ProbeValues, LaterDeclarationHasNoValueAndHidesNothing) {
  auto before = hit("unoptimized", concat("a=", line("before the declarations"), " price later"));
  EXPECT_EQ(before["price"], "7");
  EXPECT_THAT(before["later"], StartsWith("[unavailable: it is not yet declared"));
  auto after = hit("unoptimized", concat("a=", line("after the declarations"), " price later"));
  EXPECT_EQ(after["price"], "8");
  EXPECT_EQ(after["later"], "9");
}

TEST_F(ProbeValues, NameMeansWhatItDoesInTheSource) {
  for (const std::string build : {"gcc", "clang"}) {
    auto labels = hit(build, "a=Till::charge count limit $params name:string");
    EXPECT_EQ(labels["count"], "6") << "the member";
    EXPECT_EQ(labels["limit"], "5") << "the nearer global";
    EXPECT_EQ(labels["name"], "ada");
    EXPECT_EQ(hit(build, "a=raise count")["count"], "1");
    EXPECT_THAT(hit(build, "a=raise total"), IsEmpty());
    EXPECT_THAT(errors_, HasSubstr("has no variable total"));
  }
}

TEST_F(ProbeValues, StackArgumentBeforeALateFrameIsNeverWrong) {
  for (const std::string build : {"gcc", "clang"}) {
    EXPECT_THAT(hit(build, concat("a=", line("before the frame"), " last"))["last"],
                AnyOf("-9", StartsWith("[unavailable: its function's frame")));
    EXPECT_EQ(hit(build, concat("a=", line("in the frame"), " last"))["last"], "-9");
  }
}

TEST_F(ProbeValues, RegisterThatTheCompilerDidNotTrackIsUnavailable) {
  EXPECT_THAT(hit("untracked", "a=declare price")["price"], HasSubstr("-fno-var-tracking"));
}

TEST_F(ProbeValues, LibrarysGlobalIsUnavailableHoweverTheLibraryIsNamed) {
  EXPECT_THAT(hit("gcc", "exec=libprobed_library;a=library_sum library_calls")["library_calls"],
              HasSubstr("its own copy"));
}

TEST_F(ProbeValues, LineAmongDroppedCodeIsRefusedAndItsFunctionIsNot) {
  EXPECT_THAT(hit("dropped", concat("a=", line("after both raises"))), IsEmpty());
  EXPECT_THAT(errors_, HasSubstr("code that the linker dropped"));
  EXPECT_EQ(hit("dropped", "a=raise number")["number"], "100");
}

TEST_F(ProbeValues, LackOfMemoryForDebugInfoCostsOnlyTheProbe) {
  EXPECT_THAT(
      hit("gcc", "a=raise number",
          {{"LD_PRELOAD", concat(workload_path("libstarved_libdw.so"), ":", preload_path())}}),
      IsEmpty());
  EXPECT_THAT(errors_, HasSubstr("probe a is not attached: there is not enough memory"));
}

}  // namespace
}  // namespace sideband::test
