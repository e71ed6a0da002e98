// Code that is unloaded, replaced, stripped or moved gets its own name or none: never another's.

#include <sys/syscall.h>

#include <algorithm>
#include <thread>

#include "sideband/detail/elf/image.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

constexpr const char* kAlpha = ";plugin_run;(anonymous namespace)::alpha_work(double);";
constexpr const char* kOmega = ";plugin_run;(anonymous namespace)::omega_work(double);";

class Modules : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  /// With a "start" step, the agent is loaded only there.
  Launch launch(std::vector<std::string> steps) {
    const bool late = std::find(steps.begin(), steps.end(), "start") != steps.end();
    steps.insert(steps.begin(), loader_);
    Launch result = profiled(steps, scratch_ / "out", environment_);
    result.environment["AGENT_LIBRARY"] = agent_;
    result.environment["LD_PRELOAD"] = late ? "" : agent_;
    result.unprivileged = unprivileged_;
    return result;
  }

  Recording record(const std::vector<std::string>& steps) {
    const Outcome outcome = run(launch(steps));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    output_ = outcome.out;
    return Recording{scratch_ / "out"};
  }

  static void expect_no_wrong_name(const Recording& recording) {
    EXPECT_EQ(recording.count([](const Stack& stack) {
      return (stack.has("run_first") && stack.has("omega")) ||
             (stack.has("run_second") && stack.has("alpha_work"));
    }),
              0)
        << recording.describe();
  }

  /// The library's hot function has no name, but can be given one later.
  void expect_build_id_and_offset(const Recording& recording) const {
    EXPECT_GT(recording.millis(";libalpha.so+0x"), 200) << recording.describe();
    EXPECT_EQ(recording.count("_work(double)"), 0) << recording.describe();
    EXPECT_GE(recording.whole(), 99) << recording.describe();
    const Profile& profile = recording.merged().profile;
    EXPECT_TRUE(
        std::any_of(profile.mappings.begin(), profile.mappings.end(), [&](const Mapping& at) {
          return profile.at(at.file) == alpha_ && profile.at(at.build_id) == alpha_id_;
        }));
  }

  static void objcopy(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "objcopy");
    const Outcome outcome = run({arguments});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  /// Moves the library's symbols to `debug_file`.
  void split_alpha(const std::string& debug_file, bool link) const {
    fs::create_directories(fs::path{debug_file}.parent_path());
    objcopy({"--only-keep-debug", alpha_, debug_file});
    objcopy({"--strip-all", alpha_});
    if (link) objcopy({"--add-gnu-debuglink=" + debug_file, alpha_});
  }

  Scratch scratch_;
  std::string loader_ = scratch_.copy_in(workload_path("loader"));
  std::string agent_ = scratch_.copy_in(preload_path());
  std::string alpha_ = scratch_.copy_in(workload_path("libalpha.so"));
  std::string omega_ = scratch_.copy_in(workload_path("libomega.so"));
  std::string alpha_id_ = ElfImage::from_path(alpha_)->build_id();
  std::map<std::string, std::string> environment_;
  bool unprivileged_ = false;
  std::string output_;
};

TEST_F(Modules, SecondLibraryAtTheSameAddress) {
  const Recording recording =
      record({"load", alpha_, "run", "0.3", "unload", "load", omega_, "run", "0.3", "unload"});
  const auto addresses = split(output_, '\n');
  ASSERT_EQ(addresses.at(0), addresses.at(1));
  EXPECT_GT(recording.count(kAlpha), 250) << recording.describe();
  EXPECT_GT(recording.count(kOmega), 250) << recording.describe();
  expect_no_wrong_name(recording);
}

TEST_F(Modules, ChurnFromFourThreads) {
  const Recording recording = record({"churn", alpha_, omega_});
  EXPECT_GT(recording.count(kAlpha), 300) << recording.describe();
  EXPECT_GT(recording.count(kOmega), 300) << recording.describe();
  expect_no_wrong_name(recording);
}

TEST_F(Modules, LostRecordsGiveNoWrongName) {
  environment_ = {{"SIDEBAND_HZ", "10000"}, {"SIDEBAND_STACK_SIZE", "64K"}};
  Launch starved = launch({"churn", alpha_, omega_});
  starved.command.insert(starved.command.begin(), {"taskset", "-c", "0"});
  starved.denied_calls = {SYS_sched_setattr};  // Or the agent takes a priority, and keeps up.
  ASSERT_EQ(run(starved).status, 0);
  const Recording recording{scratch_ / "out"};
  EXPECT_GT(count_of(recording.health().samples_lost, "ring_full"), 0U);
  EXPECT_GT(recording.count("run_first"), 0) << recording.describe();
  EXPECT_GT(recording.count("run_second"), 0) << recording.describe();
  expect_no_wrong_name(recording);
}

TEST_F(Modules, RedeployBeforeTheFirstFlushKeepsTheOldNames) {
  const std::string other = scratch_.copy_in(workload_path("shares"));
  const Recording recording = record({"load", alpha_, "run", "0.3", "rename", omega_, alpha_,
                                      "rename", other, loader_, "run", "0.3"});
  EXPECT_GT(recording.count([](const Stack& stack) {
    return stack.has(";main;workload::run_first") && stack.has(kAlpha);
  }),
            500)
      << recording.describe();
  expect_no_wrong_name(recording);
}

TEST_F(Modules, LibraryReplacedBeforeTheStartHasItsBuildIdWithoutPrivilege) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  unprivileged_ = true;
  const std::string other = scratch_.copy_in(workload_path("shares"));
  const Recording recording = record(
      {"load", alpha_, "rename", omega_, alpha_, "rename", other, loader_, "start", "run", "0.3"});
  expect_build_id_and_offset(recording);
  EXPECT_GT(recording.millis(";main;workload::run_first"), 200) << recording.describe();
}

TEST_F(Modules, LibraryReplacedBeforeTheStartHasItsNamesAsRoot) {
  SIDEBAND_NEEDS(root);
  const Recording recording =
      record({"load", alpha_, "rename", omega_, alpha_, "start", "run", "0.3"});
  EXPECT_GT(recording.count(kAlpha), 250) << recording.describe();
}

TEST_F(Modules, LibraryThatNeverHadAPathHasItsNamesForAnOrdinaryUser) {
  unprivileged_ = true;
  const Recording recording = record({"load_from_memory", alpha_, "run", "0.3"});
  EXPECT_GT(recording.millis(kAlpha), 250) << recording.describe();
}

TEST_F(Modules, FileOverwrittenInPlaceAfterUnloading) {
  const Recording recording = record({"load", alpha_, "run", "0.3", "unload", "overwrite", omega_,
                                      alpha_, "load", alpha_, "run", "0.3"});
  EXPECT_GT(recording.count(kOmega), 250) << recording.describe();
  expect_no_wrong_name(recording);
}

TEST_F(Modules, FileTruncatedAfterUnloadingDoesNotHurtTheApplication) {
  const Recording recording = record({"load", alpha_, "run", "0.3", "unload", "truncate", alpha_});
  EXPECT_GT(recording.count(";[libalpha.so];"), 250) << recording.describe();
}

TEST_F(Modules, TouchedFileKeepsItsNames) {
  EXPECT_GT(record({"load", alpha_, "touch", alpha_, "run", "0.3"}).count(kAlpha), 250);
}

TEST_F(Modules, HundredsOfLibrariesFitTheUsualDescriptorLimitAndTheRestAreCounted) {
  std::vector<std::string> steps;
  for (int copy = 0; copy < 300; ++copy) {
    steps.insert(steps.end(), {"load", scratch_.copy_in(omega_, std::to_string(copy) + ".so")});
  }
  steps.insert(steps.end(), {"load", alpha_, "run", "0.3"});
  Launch limited = launch(steps);
  limited.environment["SIDEBAND_HZ"] = "499";
  const rlim_t for_cpus = rlim_t{8} * std::thread::hardware_concurrency();
  limited.limits[RLIMIT_NOFILE] = 1024 + for_cpus;
  ASSERT_EQ(run(limited).status, 0);
  EXPECT_GT(Recording{scratch_ / "out"}.count(kAlpha), 120);

  fs::remove_all(scratch_ / "out");
  limited.limits[RLIMIT_NOFILE] = 128 + for_cpus;
  ASSERT_EQ(run(limited).status, 0);
  const Recording recording{scratch_ / "out"};
  EXPECT_GT(recording.count(";[truncated];[libalpha.so];"), 120) << recording.describe();
  EXPECT_GT(count_of(recording.health().stacks_cut, "unreadable_module"), 120U);
}

TEST_F(Modules, DebugLink) {
  split_alpha(scratch_ / ".debug/alpha.debug", true);
  EXPECT_GT(record({"load", alpha_, "run", "0.3"}).count(kAlpha), 250);
}

TEST_F(Modules, DebugLinkWithoutBuildIdGoesByChecksum) {
  objcopy({"--remove-section=.note.gnu.build-id", alpha_});
  split_alpha(scratch_ / "alpha.debug", true);
  EXPECT_GT(record({"load", alpha_, "run", "0.3"}).count(kAlpha), 250);

  fs::remove_all(scratch_ / "out");
  objcopy({"--only-keep-debug", omega_, scratch_ / "alpha.debug"});
  const Recording mismatched = record({"load", alpha_, "run", "0.3"});
  EXPECT_GT(mismatched.count(";libalpha.so+0x"), 250) << mismatched.describe();
  EXPECT_EQ(mismatched.count("_work(double)"), 0);
}

TEST_F(Modules, BuildIdFolder) {
  split_alpha(scratch_ / concat("debug/.build-id/", alpha_id_.substr(0, 2), "/",
                                alpha_id_.substr(2), ".debug"),
              false);
  environment_["SIDEBAND_DEBUG_DIRS"] = scratch_ / "debug";
  EXPECT_GT(record({"load", alpha_, "run", "0.3"}).count(kAlpha), 250);
}

TEST_F(Modules, MismatchedDebugFileIsNotUsed) {
  split_alpha(scratch_ / "alpha.debug", true);
  objcopy({"--only-keep-debug", omega_, scratch_ / "alpha.debug"});
  expect_build_id_and_offset(record({"load", alpha_, "run", "0.3"}));
}

TEST_F(Modules, StrippedFunctionIsOneFrameAndNotItsNeighbour) {
  objcopy({"--strip-all", alpha_});
  const Recording recording = record({"load", alpha_, "run", "0.3"});
  expect_build_id_and_offset(recording);

  const std::string symbols = run({{"nm", "-C", workload_path("libalpha.so")}}).out;
  const std::size_t line = symbols.rfind('\n', symbols.find("alpha_work")) + 1;
  const std::string start = hex(std::stoull(symbols.substr(line), nullptr, 16));
  EXPECT_GT(recording.count(";plugin_run;libalpha.so+0x" + start + ";"), 250)
      << recording.describe();
}

TEST_F(Modules, TextRemappedAfterTheStart) {
  const Recording recording = record({"remap", "own", "0.3"});
  EXPECT_GT(recording.count(";main;workload::own_work(double);"), 250) << recording.describe();
  EXPECT_GE(recording.whole(), 99) << recording.describe();
}

TEST_F(Modules, TextRemappedBeforeTheStart) {
  const Recording recording = record({"remap", "start", "own", "0.3"});
  EXPECT_GT(recording.count(";main;workload::own_work(double);"), 250) << recording.describe();
  EXPECT_GE(recording.whole(), 99) << recording.describe();
}

}  // namespace
}  // namespace sideband::test
