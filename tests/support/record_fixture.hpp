#pragma once

#include "support/recording.hpp"

namespace sideband::test {

/// For tests that build a program and run it under `sideband record`.
class RecordFixture : public Test {
 protected:
  static constexpr const char* kChain = ";main;outer_call;inner_loop;";

  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  [[nodiscard]] Launch in_scratch(std::vector<std::string> command) const {
    return {.command = std::move(command),
            .environment = {{"CHAIN", source_path("tests/workloads/chain.c")},
                            {"SOURCES", source_path("tests/workloads/languages")},
                            {"SIDEBAND_BPF", "off"}},
            .folder = scratch_.path()};
  }

  /// Returns its output. `$CHAIN` is chain.c, and `$SOURCES` has the programs in other languages.
  std::string shell(const std::string& script) {
    const Outcome outcome = run(in_scratch({"sh", "-ec", script}));
    EXPECT_EQ(outcome.status, 0) << script << outcome.err;
    return outcome.out;
  }

  Recording record(std::vector<std::string> command, const std::vector<std::string>& options = {}) {
    fs::remove_all(out_);
    command.insert(command.begin(), "--");
    command.insert(command.begin(), options.begin(), options.end());
    command.insert(command.begin(), {tool_path(), "record", "-o", out_, "--hz", "499"});
    outcome_ = run(in_scratch(command));
    EXPECT_EQ(outcome_.status, 0) << outcome_.err;
    return Recording{out_};
  }

  /// Most of chain.c's 400 ms are in whole stacks that have `part`, and none counts twice.
  void expect_chain(const Recording& recording, const std::string& part = kChain) const {
    EXPECT_THAT(recording.millis(part), AllOf(Ge(300), Le(440 + stolen_.millis())))
        << recording.describe();
    EXPECT_GE(recording.whole(), 98) << recording.describe();
  }

  StolenTime stolen_;
  Scratch scratch_;
  std::string out_ = scratch_ / "out";
  Outcome outcome_;
};

}  // namespace sideband::test
