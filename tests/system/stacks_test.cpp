// Awkward frames: each stack is whole and true, or marked as cut with its reason.

#include "support/recording.hpp"
#include "support/users.hpp"

namespace sideband::test {
namespace {

constexpr const char* kRoot = ";main;workload::drive(";

class Stacks : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  Recording record(const std::string& name, const std::string& program = "frames_bfd_pie",
                   const std::map<std::string, std::string>& environment = {}) {
    const std::string dir = scratch_ / (name + program);
    const Outcome outcome = run(profiled({workload_path(program), name}, dir, environment));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Recording{dir};
  }

  /// Nearly all of the workload's 500 samples have `part`, and come from the first frame.
  static void expect_whole(const Recording& recording, const std::string& part) {
    const std::int64_t rooted = recording.count([&](const Stack& stack) {
      return stack.text.starts_with(";_start;") && stack.has(kRoot) && stack.has(part);
    });
    EXPECT_GT(rooted, 400) << recording.describe();
    EXPECT_EQ(rooted, recording.count(part)) << recording.describe();
    EXPECT_GE(recording.whole(), 99) << recording.describe();
  }

  /// They are marked and counted, and the total is intact.
  static void expect_cut(const Recording& recording, const std::string& part, const char* reason) {
    const std::int64_t cut =
        recording.count([&](const Stack& stack) { return stack.truncated() && stack.has(part); });
    EXPECT_GT(cut, 400) << recording.describe();
    EXPECT_GE(count_of(recording.health().stacks_cut, reason), cut) << recording.describe();
    EXPECT_EQ(total(recording.health().stacks_cut), recording.count(";[truncated];"));
    EXPECT_EQ(recording.health().samples, recording.count(";"));
  }

 private:
  Scratch scratch_;
};

TEST_F(Stacks, Vdso) {
  const Recording recording = record("vdso");
  expect_whole(recording, "workload::read_clock()");
  EXPECT_GT(recording.count(";workload::read_clock();clock_gettime;"), 300) << recording.describe();
}

TEST_F(Stacks, SignalHandler) {
  const Recording recording = record("signal");
  expect_whole(recording, ";workload::on_signal(int);workload::leaf(double);");
  EXPECT_GT(recording.count(";workload::take_signal(int);raise;"), 400) << recording.describe();
  EXPECT_GT(recording.count(";__restore_rt;workload::on_signal(int);"), 400)
      << recording.describe();
}

TEST_F(Stacks, HandlerOnAnAlternateStackIsCutWhereItWasInterrupted) {
  const Recording recording = record("altstack");
  expect_cut(recording, ";__restore_rt;workload::on_signal(int);workload::leaf(double);",
             "signal_stack");
}

TEST_F(Stacks, CallThatNeverReturns) {
  expect_whole(record("noreturn"), ";workload::ends_in_call();workload::never_returns();");
}

TEST_F(Stacks, RealignedFrame) {
  expect_whole(record("realigned"), ";workload::realigned(unsigned long);workload::leaf(double);");
}

TEST_F(Stacks, Vfork) {
  SIDEBAND_NEEDS(kernel_sampling);
  const Recording recording = record("vfork");
  EXPECT_GT(recording.count(";vfork;"), 50);
  EXPECT_EQ(recording.count(";vfork;"), recording.count([](const Stack& stack) {
    return stack.has(kRoot) && stack.has(";workload::spawn_once();vfork;");
  })) << recording.describe();
}

TEST_F(Stacks, ThreadCreation) {
  SIDEBAND_NEEDS(kernel_sampling);
  const Recording recording = record("threads");
  EXPECT_GT(
      recording.count([](const Stack& stack) { return stack.has(kRoot) && stack.has("clone"); }),
      20)
      << recording.describe();
  EXPECT_GE(recording.whole(), 99) << recording.describe();
  EXPECT_GT(recording.count("workload::start_threads()"), 350);
  // A thread lives for 20 µs here, and is also charged for the idle CPU that wakes up to run it.
  const Health& health = recording.health();
  EXPECT_GT(health.sampled_cpu, (health.process_user_cpu + health.process_system_cpu) * 3 / 4)
      << recording.describe();
}

TEST_F(Stacks, FiberEndsAtItsEntry) {
  const Recording recording = record("ucontext");
  const std::string fiber = ";workload::fiber_entry();workload::leaf(double);";
  EXPECT_GT(recording.count(fiber), 400);
  EXPECT_EQ(recording.count(fiber), recording.count([&](const Stack& stack) {
    return stack.text.starts_with(fiber);
  })) << recording.describe();
}

TEST_F(Stacks, HandWrittenFiberWithJunkInventsNoFrame) {
  const Recording recording = record("raw_fiber");
  const std::string entry = ";workload::raw_fiber_entry();";
  EXPECT_GT(recording.count(entry), 100);
  EXPECT_EQ(recording.count(entry), recording.count([&](const Stack& stack) {
    return stack.text.starts_with(entry);
  })) << recording.describe();
}

TEST_F(Stacks, BoostFiberEndsAtItsEntry) {
  const Recording recording = record("boost");
  EXPECT_GT(recording.count([](const Stack& stack) {
    return stack.has("fiber_entry<") && stack.has(";workload::leaf(") && !stack.has(";main;");
  }),
            400)
      << recording.describe();
  EXPECT_GE(recording.whole(), 99) << recording.describe();
}

TEST_F(Stacks, ThreeHundredFrames) {
  const Recording recording = record("deep");
  expect_whole(recording, ";workload::leaf(double);");
  std::string recursion;
  for (int depth = 0; depth < 300; ++depth) recursion += ";void workload::recurse<16ul>(int)";
  EXPECT_GT(recording.count(recursion + ";workload::leaf"), 400);
  EXPECT_EQ(recording.count(recursion + ";void"), 0);
}

TEST_F(Stacks, LargerCopyMakesThemWhole) {
  expect_whole(record("deep_and_wide", "frames_bfd_pie", {{"SIDEBAND_STACK_SIZE", "64K"}}),
               ";workload::leaf(double);");
}

TEST_F(Stacks, FiveThousandFrames) {
  SIDEBAND_NEEDS(bpf);
  const Recording recording = record("many_frames", "frames_bfd_pie", {{"SIDEBAND_HZ", "249"}});
  EXPECT_GT(recording.count([](const Stack& stack) {
    return stack.has(kRoot) && std::count(stack.text.begin(), stack.text.end(), ';') > 5000;
  }),
            95);
}

TEST_F(Stacks, DeeperThanTheLimit) {
  expect_cut(record("too_deep"), ";workload::leaf(double);", "stack_size");
}

TEST_F(Stacks, AssemblyWithoutTables) {
  expect_whole(record("no_tables"), ";spin_without_tables;");
}

TEST_F(Stacks, GeneratedCode) {
  expect_whole(record("generated"), ";workload::run_generated_code();[jit];");
}

/// Each workload burns 500 ms, of which perf events cut the first few samples.
class DeepStacks : public AsEachUser {
 protected:
  Recording record(const std::string& name) {
    fs::remove_all(out_);
    static_cast<void>(reachable(workload_path("liblinked_bfd.so")));
    const Outcome outcome = run(service(
        {"frames_bfd_pie", name}, {{"SIDEBAND_HZ", "249"}, {"LD_LIBRARY_PATH", scratch_.path()}}));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return Recording{out_};
  }
};

TEST_P(DeepStacks, ReachTheirRootsAndCountOnce) {
  for (const auto& [name, root] : {std::pair{"deepest", ";main;"},
                                   {"huge_frame", ";main;"},
                                   {"deep_thread", ";start_thread;"}}) {
    const Recording recording = record(name);
    EXPECT_THAT(recording.millis(";workload::leaf("), near(500, 70, stolen_.millis()))
        << name << recording.describe();
    EXPECT_GT(recording.share(root, ";workload::leaf("), 80) << name << recording.describe();
  }
}

TEST_P(DeepStacks, OuterFramesAreSeenAndNotRemembered) {
  const Recording recording = record("deep_then_other");
  EXPECT_GT(recording.whole(), 85) << recording.describe();
  // The standard error of 250 samples is 2.7 points.
  EXPECT_NEAR(recording.share(";void workload::deep_caller<1>(", "workload::deep_caller<"), 75, 11)
      << recording.describe();
}

INSTANTIATE_TEST_SUITE_P(Users, DeepStacks, Values(User::root, User::ordinary, User::with_perfmon),
                         &user_name);

class Linkers : public Stacks, public WithParamInterface<std::tuple<std::string, std::string>> {
 protected:
  static std::string program() {
    return concat("frames_", std::get<0>(GetParam()), "_", std::get<1>(GetParam()));
  }
};

TEST_P(Linkers, GiveTheSameStacks) {
  expect_whole(record("library", program()),
               " >);plugin_run;(anonymous namespace)::linked_work(double);");
  const Recording recording = record("plt", program());
  expect_whole(recording, "workload::call_through_plt()");
  EXPECT_GT(recording.count(";workload::call_through_plt();plugin_nothing@plt;"), 0)
      << recording.describe();
}

INSTANTIATE_TEST_SUITE_P(All, Linkers,
                         Combine(Values("bfd", "gold", "lld", "mold"), Values("pie", "no-pie")));

}  // namespace
}  // namespace sideband::test
