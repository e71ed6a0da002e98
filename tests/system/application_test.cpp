// The application comes first: whatever it does, and whatever fails, it runs on.

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "support/recording.hpp"

namespace sideband::test {
namespace {

class Application : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  Launch application(const std::string& name, std::map<std::string, std::string> environment = {}) {
    environment.insert({"SIDEBAND_INTERVAL", "100ms"});
    return profiled({workload_path("host"), name, scratch_.path()}, out_, environment);
  }

  [[nodiscard]] std::size_t batches() const { return read_stored(out_).batches.size(); }

  static std::size_t lines_with(const std::string& text, const std::string& part) {
    const auto lines = split(text, '\n');
    return static_cast<std::size_t>(std::count_if(lines.begin(), lines.end(), [&](auto line) {
      return line.find(part) != std::string_view::npos;
    }));
  }

  Scratch scratch_;
  std::string out_ = scratch_ / "out/recordings";
};

TEST_F(Application, KeepsItsExitStatusAndGetsItsLastBatch) {
  EXPECT_EQ(run(application("exit42", {{"SIDEBAND_INTERVAL", "1h"}})).status, 42);
  EXPECT_EQ(batches(), 1U);
  EXPECT_GT(Recording{out_}.count("workload::before"), 250);
  EXPECT_EQ(fs::status(files_in(out_).at(0)).permissions() & fs::perms::others_all,
            fs::perms::none);
}

TEST_F(Application, MayHaveAnyAmountOfThreadLocalData) {
  const std::array<rlim_t, 3> stack_limits{256U << 10U, 8U << 20U, RLIM_INFINITY};
  for (const rlim_t limit : stack_limits) {
    fs::remove_all(out_);
    Launch launch = profiled({workload_path("large_tls")}, out_);
    launch.limits = {{RLIMIT_STACK, limit}};
    ASSERT_EQ(run(launch).status, 0) << limit;
    EXPECT_GT(Recording{out_}.count("workload::use_scratch"), 70) << limit;
  }
}

TEST_F(Application, MayLowerItsLimitOnDescriptorsToZero) {
  Process service{application("serve", {{"SIDEBAND_INTERVAL", "1h"}})};
  ASSERT_EQ(service.read_line(), "ready");
  rlimit before{};
  ASSERT_EQ(::prlimit(service.pid(), RLIMIT_NOFILE, nullptr, &before), 0);
  const rlimit none{0, before.rlim_max};
  ASSERT_EQ(::prlimit(service.pid(), RLIMIT_NOFILE, &none, nullptr), 0);
  service.ask("work");
  ::sleep(1);
  ASSERT_EQ(::prlimit(service.pid(), RLIMIT_NOFILE, &before, nullptr), 0);
  EXPECT_EQ(service.finish().status, 0);
  const Recording recording{out_};
  EXPECT_GT(recording.count("workload::before"), 250) << recording.describe();
  EXPECT_LT(recording.count([](const Stack& stack) { return stack.thread == "sideband-cap"; }), 250)
      << "a thread that spins has over 1000 samples";
}

TEST_F(Application, IsRecordedIntoAFolderThatIsNamedLikeOff) {
  Launch record{{tool_path(), "record", "-o", "0", "--", workload_path("host"), "exit0"}};
  record.folder = scratch_.path();
  ASSERT_EQ(run(record).status, 0);
  EXPECT_GT(Recording{scratch_ / "0"}.count("workload::before"), 0);
}

TEST_F(Application, IsToldOfBatchesThatAreLostAtExit) {
  write_whole(scratch_ / "out", "a file is in the way");
  EXPECT_THAT(run(application("exit0", {{"SIDEBAND_INTERVAL", "1h"}})).err,
              HasSubstr("lost 1 batch at exit"));
}

TEST_F(Application, SeesNoDescriptorOfOursAndOnlyNamedThreadsThatBlockSignals) {
  Process bare{{{workload_path("host"), "serve"}}};
  Process service{application("serve", {{"SIDEBAND_BPF", "auto"}})};
  bare.read_line();
  service.read_line();
  ASSERT_TRUE(eventually([&] { return batches() > 0; }));
  const auto proc = [](const Process& process) { return "/proc/" + std::to_string(process.pid()); };
  EXPECT_EQ(files_in(proc(service) + "/fd").size(), files_in(proc(bare) + "/fd").size());
  const std::vector<std::string> threads = files_in(proc(service) + "/task");
  EXPECT_GE(threads.size(), 4U);
  for (const std::string& thread : threads) {
    if (base_name(thread) == std::to_string(service.pid())) continue;
    EXPECT_THAT(read_whole(thread + "/comm"), AnyOf(StartsWith("sideband"), StartsWith("iou-wrk")));
    EXPECT_THAT(read_whole(thread + "/status"), HasSubstr("SigBlk:\tfffffff"));
  }
}

TEST_F(Application, MayCloseEveryDescriptor) {
  EXPECT_EQ(run(application("close", {{"SIDEBAND_LOG", "debug"}})).status, 0);
  EXPECT_GT(Recording{out_}.count("workload::after"), 250);
  for (int fd = 0; fd < 50; ++fd) EXPECT_EQ(read_whole(scratch_ / std::to_string(fd)), "user data");
}

TEST_F(Application, MayCloseEveryDescriptorOfASharedTable) {
  Launch launch = application("close", {{"SIDEBAND_LOG", "debug"}, {"SIDEBAND_BPF", "auto"}});
  launch.denied_calls = {SYS_close_range};
  Process service{launch};
  // Names that have not been read by then go with the descriptors.
  EXPECT_TRUE(
      eventually([&] { return batches() > 0 && Recording{out_}.count("workload::before") > 250; }));
  EXPECT_EQ(service.finish().status, 0);
  EXPECT_THAT(Recording{out_}.health().notes,
              Contains(HasSubstr("closed the agent's descriptors")));
  for (int fd = 0; fd < 50; ++fd) EXPECT_EQ(read_whole(scratch_ / std::to_string(fd)), "user data");
}

TEST_F(Application, EndsWithItsLastThread) {
  const Outcome outcome = run(application("pthread_exit"));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "buffered until exit");
  EXPECT_GT(Recording{out_}.count("workload::after"), 250);
}

TEST_F(Application, EndsWithItsLastThreadAlsoWithAListenerAndALogFile) {
  const Outcome outcome =
      run(application("pthread_exit", {{"SIDEBAND_LISTEN", "127.0.0.1:0"},
                                       {"SIDEBAND_LOG_FILE", scratch_ / "log"}}));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "buffered until exit");
  EXPECT_GT(Recording{out_}.count("workload::after"), 250);
}

TEST_F(Application, MayChangeItsWorkingFolder) {
  Launch launch = application("chdir", {{"SIDEBAND_DIR", "out/recordings"}});
  launch.folder = scratch_.path();
  EXPECT_EQ(run(launch).status, 0);
  EXPECT_GT(Recording{out_}.count("workload::before"), 250);
}

TEST_F(Application, KilledLeavesEveryFinishedBatch) {
  Process service{application("serve")};
  service.read_line();
  service.ask("work");
  const std::size_t seen = batches() + 3;
  ASSERT_TRUE(eventually([&] { return batches() >= seen; }));
  ::kill(service.pid(), SIGKILL);
  EXPECT_EQ(service.finish().status, 128 + SIGKILL);
  EXPECT_GE(batches(), seen);
  EXPECT_GT(Recording{out_}.count("workload::before"), 250);
  EXPECT_EQ(run_tool({"report", out_}).status, 0);
}

TEST_F(Application, WrongSettingGivesOneMessageAndNoAgent) {
  const Outcome outcome = run(application("exit42", {{"SIDEBAND_HZ", "fast"}}));
  EXPECT_EQ(outcome.status, 42);
  EXPECT_EQ(outcome.err,
            "sideband: not profiling: SIDEBAND_HZ=\"fast\" is not valid: expected a whole number "
            "from 1 to 10000\n");
  EXPECT_FALSE(fs::exists(out_));
}

TEST_F(Application, MisspeltSwitchIsNamed) {
  const Outcome outcome = run(application("burn", {{"SIDEBAND_DIR", ""}, {"SIDEBAND_DRI", out_}}));
  EXPECT_EQ(count_lines(outcome.err), 1U);
  EXPECT_THAT(outcome.err, HasSubstr("SIDEBAND_DRI is not a setting; did you mean SIDEBAND_DIR?"));
}

TEST_F(Application, DeniedPerfEventsGiveOneMessage) {
  Launch launch = application("exit42", {{"SIDEBAND_SAMPLER", "perf"}});
  launch.denied_calls = {SYS_perf_event_open};
  const Outcome outcome = run(launch);
  EXPECT_EQ(outcome.status, 42);
  EXPECT_EQ(count_lines(outcome.err), 1U);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("perf_event_open"), HasSubstr("seccomp")));
}

TEST_F(Application, WritesThroughIoUringOrWithoutIt) {
  SIDEBAND_NEEDS(io_uring);
  // With plain writes denied, only io_uring can have written the file.
  const std::map<long, std::string> ways{
      {SYS_pwrite64, "uring"}, {SYS_io_uring_setup, "plain"}, {SYS_io_uring_enter, "plain"}};
  for (const auto& [denied, way] : ways) {
    Launch launch = application("burn");
    launch.denied_calls = {denied};
    EXPECT_THAT(run(launch).err, Not(HasSubstr("io_uring")));
    const Recording recording{out_};
    EXPECT_EQ(recording.health().io, way);
    EXPECT_GT(recording.count("workload::before"), 250);
    fs::remove_all(out_);
  }
}

TEST_F(Application, UnwritableFolderGivesOneMessageAndLosesNothing) {
  write_whole(scratch_ / "out", "a file where the folder should be");
  Process service{application("serve")};
  service.read_line();
  service.ask("work");
  fs::remove(scratch_ / "out");
  ASSERT_TRUE(eventually([&] { return batches() > 0; }));
  const Outcome outcome = service.finish();
  EXPECT_EQ(lines_with(outcome.err, "cannot write to " + out_), 1U) << outcome.err;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("Not a directory"), HasSubstr(out_ + " again")));
  EXPECT_GT(Recording{out_}.count("workload::before"), 250);
}

TEST_F(Application, FullDiskGivesOneMessageAndResumes) {
  SIDEBAND_NEEDS(root);
  const std::string disk = scratch_ / "out";
  fs::create_directory(disk);
  ASSERT_EQ(::unshare(CLONE_NEWNS), 0);
  ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(::mount("tmpfs", disk.c_str(), "tmpfs", 0, "size=1m"), 0);

  Process service{application("serve")};
  service.read_line();
  ASSERT_TRUE(eventually([&] { return batches() > 0; }));
  write_whole(disk + "/ballast", std::string(2U << 20U, 'x'));
  EXPECT_TRUE(eventually([&] { return lines_with(service.errors(), "No space left") > 0; }));
  service.ask("work");
  fs::remove(disk + "/ballast");
  const Outcome outcome = service.finish();
  EXPECT_EQ(lines_with(outcome.err, "cannot write"), 1U) << outcome.err;
  EXPECT_EQ(read_stored(out_).damaged_bytes, 0U);
  const Recording recording{out_};
  EXPECT_GT(recording.count("workload::before"), 250);
  EXPECT_EQ(recording.merged().read.missing_batches, 0U);
  ::umount2(disk.c_str(), MNT_DETACH);
}

TEST_F(Application, FileSizeLimitSendsItNoSignal) {
  Launch launch = application("exit42");
  // Standard error is a file here. The limit leaves room for the messages, but not for the batches.
  launch.limits[RLIMIT_FSIZE] = 1000;
  const Outcome outcome = run(launch);
  EXPECT_THAT(outcome.err, HasSubstr("File too large"));
  EXPECT_EQ(outcome.status, 42);
}

TEST_F(Application, ProcessesShareAFolderUnderOneCap) {
  constexpr std::uintmax_t kCap = 49152;
  const Launch launch =
      application("serve", {{"SIDEBAND_INTERVAL", "20ms"}, {"SIDEBAND_MAX_DISK", "48K"}});
  std::array<Process, 3> services{Process{launch}, Process{launch}, Process{launch}};
  for (Process& service : services) service.read_line();
  for (Process& service : services) service.ask("work");
  for (Process& service : services) service.ask("work");
  for (Process& service : services) EXPECT_THAT(service.finish().err, Not(HasSubstr("write")));

  std::uintmax_t used = 0;
  for (const std::string& file : files_in(out_)) used += fs::file_size(file);
  EXPECT_LE(used, kCap);
  EXPECT_GT(used, kCap / 2);
  const Stored stored = read_stored(out_);
  EXPECT_EQ(stored.damaged_bytes, 0U);
  std::set<std::string> instances;
  for (const Profile& batch : stored.batches) {
    instances.insert(batch.extension->instance);
    EXPECT_GT(batch.extension->sequence, 0U) << "the oldest file is still there";
  }
  EXPECT_GE(instances.size(), 2U);
}

TEST_F(Application, EachBatchCarriesHealthAndIdentity) {
  Process service{
      application("burn", {{"SIDEBAND_SERVICE", "shop/eu"}, {"SIDEBAND_LABELS", "zone=a"}})};
  const pid_t pid = service.pid();
  service.finish();
  const Stored stored = read_stored(out_);
  ASSERT_GE(stored.batches.size(), 2U);
  Health sum;
  for (const Profile& batch : stored.batches) {
    const Extension& extension = *batch.extension;
    EXPECT_EQ(extension.boot_id + "\n", read_whole("/proc/sys/kernel/random/boot_id"));
    EXPECT_EQ(extension.instance.size(), 32U);
    EXPECT_EQ(extension.process.service, "shop/eu");
    EXPECT_EQ(extension.process.pid, pid);
    EXPECT_EQ(extension.host.kernel + "\n", read_whole("/proc/sys/kernel/osrelease"));
    EXPECT_EQ(extension.health.sampler, "perf");
    EXPECT_GT(extension.health.agent_cpu.count(), 0);
    EXPECT_EQ(extension.times.samples.size(), extension.health.samples);
    for (const Sample& sample : batch.samples) EXPECT_EQ(batch.label(sample, "zone"), "a");
    accumulate(sum, extension.health);
  }
  EXPECT_GT(sum.samples, 250U);
  EXPECT_GE(sum.process_user_cpu + sum.process_system_cpu, std::chrono::milliseconds{300});
}

TEST_F(Application, UsesLibbpfLiburingLibpcapAndJemallocUndisturbedAtTheTopRate) {
  SIDEBAND_NEEDS(bpf);
  SIDEBAND_NEEDS(io_uring);
  for (const std::string sampler : {"perf", "timer"}) {
    const Scratch out;
    const Outcome outcome =
        run(profiled({workload_path("neighbour"), workload_path("split.bpf.o")}, out.path(),
                     {{"LD_PRELOAD", "libjemalloc.so.2:" + preload_path()},
                      {"SIDEBAND_HZ", "10000"},
                      {"SIDEBAND_BPF", "self"},
                      {"SIDEBAND_SAMPLER", sampler}}));
    EXPECT_EQ(outcome.status, 0) << sampler;
    EXPECT_THAT(outcome.err, Not(HasSubstr("jemalloc")));
    EXPECT_GT(Recording{out.path()}.count(";main;workload::uses_ring()"), 5) << sampler;
  }
}

}  // namespace
}  // namespace sideband::test
