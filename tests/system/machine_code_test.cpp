// What is made of the addresses of samples: listings, and profiles for the real compiler and BOLT.

#include <nlohmann/json.hpp>

#include "support/record_fixture.hpp"

namespace sideband::test {
namespace {

class MachineCode : public RecordFixture {
 protected:
  void SetUp() override {
    RecordFixture::SetUp();
    fs::copy(source_path("tests/workloads/biased.c"), scratch_.path());
    shell(concat(kCompile, "-Wl,--build-id,--emit-relocs -o biased"));
    record({"./biased"});
  }

  Outcome tool(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), tool_path());
    return run(in_scratch(arguments));
  }

  static constexpr const char* kCompile = "clang -O2 -g -fdebug-info-for-profiling biased.c ";
};

TEST_F(MachineCode, AnnotateHasEverySampleOfAFunctionAndRefusesAnotherBuild) {
  const auto listing = nlohmann::json::parse(tool({"annotate", "--json", "biased_loop", out_}).out);
  std::int64_t samples = 0;
  for (const auto& instruction : listing["functions"][0]["instructions"])
    samples += instruction["self"]["samples"].get<std::int64_t>() +
               instruction["callees"]["samples"].get<std::int64_t>();
  EXPECT_EQ(samples, Recording{out_}.count(";biased_loop;"));
  EXPECT_THAT(tool({"annotate", "mix", out_}).out,
              AllOf(HasSubstr("// hot line"), HasSubstr("mul")));

  shell("clang -O1 -g biased.c -Wl,--build-id -o biased");
  const Outcome rebuilt = tool({"annotate", "biased_loop", out_});
  EXPECT_THAT(rebuilt.out, Not(HasSubstr("mul")));
  EXPECT_THAT(rebuilt.err, HasSubstr("--debug-dir"));
  EXPECT_THAT(tool({"export", "-f", "bolt", "--binary", "biased", "-o", "-", out_}).err,
              HasSubstr("another build"));
}

TEST_F(MachineCode, ClangLearnsWhichWayTheBranchGoes) {
  ASSERT_EQ(tool({"export", "-f", "llvm-sample", "-o", "biased.prof", out_}).status, 0);
  EXPECT_THAT(shell("llvm-profdata show --sample biased.prof"),
              ContainsRegex("inlined callee: mix: [1-9]"));
  const std::string weights = shell(
      concat(kCompile,
             "-Werror -fprofile-sample-use=biased.prof -S -emit-llvm -o - | grep branch_weights"));
  EXPECT_THAT(weights, ContainsRegex("i32 [0-9]{4,}, i32 1}|i32 1, i32 [0-9]{4,}}"));
}

TEST_F(MachineCode, BoltFindsTheHotFunction) {
  ASSERT_EQ(tool({"export", "-f", "bolt", "-o", "biased.fdata", out_}).status, 0);
  EXPECT_THAT(shell("llvm-bolt-16 biased -o bolted -data biased.fdata -reorder-blocks=ext-tsp "
                    "-print-profile-stats 2>&1; ./bolted"),
              AllOf(ContainsRegex("[1-9] out of [0-9]+ functions .* non-empty execution profile"),
                    Not(HasSubstr("invalid")), Not(HasSubstr("could not be"))));
}

}  // namespace
}  // namespace sideband::test
