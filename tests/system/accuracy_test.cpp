// The known-shares workload, with and without privilege.

#include <sys/syscall.h>

#include <iostream>
#include <list>
#include <set>

#include "support/recording.hpp"

namespace sideband::test {
namespace {

/// 4,000 samples put one standard error of a half at 0.8 points, and the sampler's regular period
/// makes it far less.
void expect_known_shares(const Recording& recording) {
  const auto share = [&](const char* function) {
    const auto workload = static_cast<double>(recording.count(";workload::"));
    return 100 * static_cast<double>(recording.count(function)) / workload;
  };
  std::cout << "shares " << share("sorting") << " / " << share("matching") << " / "
            << share("counting") << ", whole " << recording.whole() << "%\n";
  EXPECT_NEAR(share(";workload::sorting(double);"), 50, 3);
  EXPECT_NEAR(share(";workload::matching(double);"), 30, 3);
  EXPECT_NEAR(share(";workload::counting(double);"), 20, 3);
  EXPECT_GE(recording.whole(), 99) << recording.describe();
}

double sampled_micros(const Recording& recording) {
  std::int64_t nanos = 0;
  for (const Sample& sample : recording.merged().profile.samples) nanos += sample.values.back();
  return static_cast<double>(nanos) / 1000;
}

TEST(Accuracy, SharesAndTotalMatchTheWorkload) {
  SIDEBAND_NEEDS(user_sampling);
  const Scratch scratch;
  const StolenTime stolen;
  const Outcome outcome = run(profiled({workload_path("shares"), "4"}, scratch.path()));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Recording recording{scratch.path()};
  expect_known_shares(recording);

  const double ratio = sampled_micros(recording) / std::stod(outcome.out);
  std::cout << "sampled CPU / getrusage " << ratio << "\n";
  EXPECT_THAT(ratio, near(1, 0.05, stolen.millis() / 4000));
  EXPECT_THAT(recording.health().rate_achieved, near(999, 50, stolen.millis() / 4));
  EXPECT_EQ(recording.health().rate_asked, 999U);

  // Through libc into a callback, and through libstdc++, each from the thread's first frame.
  EXPECT_GT(recording.count([](const Stack& stack) {
    return stack.thread == "sorter" && stack.has(";qsort_r;") && stack.has(";workload::compare(");
  }),
            100)
      << recording.describe();
  EXPECT_GT(recording.count([](const Stack& stack) {
    return stack.text.starts_with(";_start;") && stack.has(";main;workload::matching(double);") &&
           stack.has("std::num_put<");
  }),
            200)
      << recording.describe();
}

TEST(Accuracy, TimersInALockedDownContainerMatchTheWorkload) {
  const Scratch scratch;
  Launch launch =
      profiled({scratch.copy_in(workload_path("shares")), "4"}, scratch / "out",
               {{"LD_PRELOAD", scratch.copy_in(preload_path())}, {"SIDEBAND_BPF", "auto"}});
  launch.unprivileged = true;
  launch.denied_calls = {SYS_perf_event_open, SYS_bpf, SYS_io_uring_setup, SYS_unshare,
                         SYS_process_vm_readv};
  const Outcome outcome = run(launch);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(count_lines(outcome.err), 1U) << outcome.err;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("sampling with timers"), HasSubstr("seccomp")));
  const Recording recording{scratch / "out"};
  EXPECT_EQ(recording.health().sampler, "timer");
  expect_known_shares(recording);
  const double ratio = sampled_micros(recording) / std::stod(outcome.out);
  std::cout << "sampled over getrusage: " << ratio << ", at " << recording.health().rate_achieved
            << " Hz\n";
  EXPECT_NEAR(ratio, 1, 0.1);
}

TEST(Accuracy, DefaultRateGivesTheTrueTotal) {
  SIDEBAND_NEEDS(user_sampling);
  const Scratch scratch;
  const StolenTime stolen;
  const Outcome outcome =
      run(profiled({workload_path("shares"), "3"}, scratch.path(), {{"SIDEBAND_HZ", ""}}));
  const Recording recording{scratch.path()};
  EXPECT_EQ(recording.health().rate_asked, 99U);
  EXPECT_THAT(sampled_micros(recording) / std::stod(outcome.out),
              near(1, 0.05, stolen.millis() / 3000));
}

TEST(Accuracy, PerfWithoutPrivilegeSamplesUserCodeAndSaysWhatIsMissing) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  const Scratch scratch;
  Launch launch = profiled({scratch.copy_in(workload_path("shares")), "4"}, scratch / "out",
                           {{"LD_PRELOAD", scratch.copy_in(preload_path())},
                            {"SIDEBAND_BPF", "auto"},
                            {"SIDEBAND_SAMPLER", "perf"}});
  launch.unprivileged = true;
  const Outcome outcome = run(launch);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("kernel time is missing"), HasSubstr("CAP_PERFMON")));

  const Recording recording{scratch / "out"};
  expect_known_shares(recording);
  EXPECT_FALSE(recording.health().kernel_sampled);
  EXPECT_EQ(recording.health().bpf, "off");
  EXPECT_THAT(run_tool({"report", scratch / "out"}).out,
              AllOf(HasSubstr("user code only"), HasSubstr("kernel time is missing")));
}

TEST(Accuracy, KernelFramesContinueTheUserStack) {
  SIDEBAND_NEEDS(kernel_sampling);
  const Scratch scratch;
  run(profiled({workload_path("frames_bfd_pie"), "vfork"}, scratch.path()));
  const Recording recording{scratch.path()};
  EXPECT_GT(recording.count(";workload::spawn_once();vfork;entry_SYSCALL_64"), 50)
      << recording.describe();
}

TEST(Accuracy, RingsShrinkToTheLockedMemoryLimit) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  const Scratch scratch;
  Launch launch =
      profiled({scratch.copy_in(workload_path("host")), "burn"}, scratch / "out",
               {{"LD_PRELOAD", scratch.copy_in(preload_path())}, {"SIDEBAND_SAMPLER", "perf"}});
  launch.unprivileged = true;
  launch.limits[RLIMIT_MEMLOCK] = 65536;
  EXPECT_THAT(run(launch).err, HasSubstr("RLIMIT_MEMLOCK"));
  EXPECT_GT(Recording{scratch / "out"}.count("workload::before"), 100);
}

TEST(Accuracy, EightProcessesOfOneUserAllSampleWithinTheLockedMemoryLimit) {
  SIDEBAND_NEEDS(unprivileged_user_sampling);
  const Scratch scratch;
  Launch launch =
      profiled({scratch.copy_in(workload_path("host")), "serve"}, scratch / "out",
               {{"LD_PRELOAD", scratch.copy_in(preload_path())}, {"SIDEBAND_HZ", "99"}});
  launch.unprivileged = true;
  launch.limits[RLIMIT_MEMLOCK] = 65536;
  std::list<Process> services;
  while (services.size() < 8) ASSERT_EQ(services.emplace_back(launch).read_line(), "ready");
  for (Process& service : services) service.ask("work");
  for (Process& service : services)
    EXPECT_THAT(service.finish().err, Not(HasSubstr("RLIMIT_MEMLOCK")));
  std::set<std::uint32_t> sampled;
  for (const Profile& batch : read_stored(scratch / "out").batches) {
    if (batch.extension->health.samples > 10) sampled.insert(batch.extension->process.pid);
  }
  EXPECT_EQ(sampled.size(), 8U);
}

}  // namespace
}  // namespace sideband::test
