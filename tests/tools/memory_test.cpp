// The tool on many distinct stacks.

#include <numeric>
#include <random>

#include "support/recording.hpp"

namespace sideband::test {
namespace {

class ManyStacks : public Test {
 protected:
  /// 20,000 stacks of 30 frames, which share next to nothing.
  void SetUp() override {
    std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    FakeBatch batch{.entries = {{}}};
    for (int name = 0; name < 200; ++name)
      batch.entries[0].frames.push_back(concat(std::string(60, 'f'), std::to_string(name)));
    Profile profile = batch.profile();
    const Sample all = profile.samples.at(0);
    SampleTimes& times = profile.extension->times;
    times = {std::vector<std::uint32_t>(1000), std::vector<std::uint64_t>(1000, 9000), {}};
    std::iota(times.samples.begin(), times.samples.end(), 0);
    profile.samples.assign(1000, all);
    std::string bytes;
    for (profile.extension->sequence = 0; profile.extension->sequence < 20;
         ++profile.extension->sequence) {
      for (Sample& sample : profile.samples) {
        sample.locations.resize(30);
        for (auto& location : sample.locations) location = all.locations[random() % 200];
      }
      bytes += frame_of(profile);
    }
    write_whole(input_, bytes);
  }

  /// The status of the tool with so many MiB for its data.
  [[nodiscard]] Outcome within(rlim_t mebibytes, std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), tool_path());
    arguments.push_back(input_);
    return run({.command = arguments, .limits = {{RLIMIT_DATA, mebibytes << 20U}}});
  }

  Scratch scratch_;
  std::string input_ = scratch_ / "many.sband";
};

TEST_F(ManyStacks, ExportsNeedAtMostTwiceTheMemoryOfAReport) {
  const auto peak = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(),
                     {"/usr/bin/time", "-o", scratch_ / "peak", "-f%M", tool_path()});
    arguments.push_back(input_);
    const Outcome outcome = run({arguments});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return std::stol(read_whole(scratch_ / "peak"));
  };
  const long report = peak({"report"});
  for (const char* const name : {"a.folded", "a.html", "a.pprof"})
    EXPECT_LT(peak({"export", "-o", scratch_ / name}), 2 * report) << name;
  EXPECT_LT(peak({"diff", "--html", scratch_ / "b.html", input_}), 2 * report);
  EXPECT_EQ(count_lines(read_whole(scratch_ / "a.folded")), 20'000U);
}

TEST_F(ManyStacks, RunningOutOfMemoryGivesAMessageAndNoFile) {
  int failures = 0;
  for (rlim_t limit = 6;; limit += limit / 4) {
    const Outcome outcome = within(limit, {"export", "-o", scratch_ / "a.html"});
    if (outcome.status == 0) break;
    ASSERT_EQ(outcome.status, 1) << limit << outcome.err;
    ASSERT_THAT(outcome.err, HasSubstr("memory"));
    ASSERT_THAT(files_in(scratch_.path()), ElementsAre(input_));
    ++failures;
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace sideband::test
