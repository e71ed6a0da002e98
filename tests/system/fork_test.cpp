// Forks, daemons and servers with workers.

#include <sys/syscall.h>

#include <csignal>
#include <set>

#include "support/servers.hpp"

namespace sideband::test {
namespace {

class Forks : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  [[nodiscard]] Outcome forker(std::vector<std::string> arguments,
                               std::map<std::string, std::string> environment = {}) const {
    arguments.insert(arguments.begin(), workload_path("forker"));
    return run(profiled(arguments, out_, std::move(environment)));
  }

  /// The samples that have `function` in their stack, by pid.
  [[nodiscard]] std::map<std::string, std::int64_t> samples_in(std::string_view function) const {
    std::map<std::string, std::int64_t> found;
    for (const Profile& batch : read_stored(out_).batches) {
      for (const Sample& sample : batch.samples) {
        const auto matches = [&](LocationId id) { return batch.name(id).starts_with(function); };
        if (std::none_of(sample.locations.begin(), sample.locations.end(), matches)) continue;
        found[std::to_string(batch.extension->process.pid)] += sample.values.front();
      }
    }
    return found;
  }

  void expect_no_batch_twice() const {
    const auto batches = batches_below(out_);
    ASSERT_GT(batches.size(), 1U);
    EXPECT_EQ(std::adjacent_find(batches.begin(), batches.end()), batches.end());
  }

  StolenTime stolen_;
  Scratch scratch_;
  std::string out_ = scratch_ / "out";
};

TEST_F(Forks, TenThousandFromSeveralThreadsHarmNeitherSide) {
  const Outcome outcome = forker({"storm", "10000"}, {{"SIDEBAND_INTERVAL", "50ms"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  expect_no_batch_twice();
  EXPECT_THAT(samples_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_EQ(Recording{out_}.merged().read.missing_batches, 0U);
}

TEST_F(Forks, EachWorkerIsProfiledOnceUnderItsOwnPid) {
  const Outcome outcome = forker({"workers"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  auto samples = samples_in("workload::in_worker");
  EXPECT_THAT(samples, SizeIs(4));
  for (const std::string_view pid : split(outcome.out, '\n')) {
    EXPECT_THAT(static_cast<double>(samples[std::string{pid}]), near(140, 40, stolen_.millis()))
        << pid;
  }
  EXPECT_THAT(samples_in("workload::in_parent"), SizeIs(1));
  expect_no_batch_twice();
}

TEST_F(Forks, DaemonIsProfiledAndTakesOverTheHost) {
  SIDEBAND_NEEDS(bpf);
  const Outcome outcome = forker({"daemon"}, {{"SIDEBAND_BPF", "auto"}});
  EXPECT_THAT(samples_in("workload::in_worker"), ElementsAre(Pair(trim(outcome.out), Gt(100))));
  const auto is_daemons = [&](const Profile& batch) {
    return std::to_string(batch.extension->process.pid) == trim(outcome.out) &&
           batch.extension->health.bpf == "host";
  };
  const Stored stored = read_stored(out_);
  EXPECT_TRUE(std::any_of(stored.batches.begin(), stored.batches.end(), is_daemons));
}

TEST_F(Forks, ProgramsThatItStartsLeaveNoTrace) {
  EXPECT_EQ(forker({"spawn"}).status, 0);
  EXPECT_THAT(samples_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_THAT(Recording{out_}.merged().processes, SizeIs(1));
}

TEST_F(Forks, IgnoredChildMayEnterAUserNamespace) {
  const std::string alone = run({{workload_path("forker"), "sandbox"}}).out;
  if (alone != "done\n" && std::getenv("CI") == nullptr)
    GTEST_SKIP() << "user namespaces are denied here, with errno " << alone;
  const Outcome outcome = forker({"sandbox"}, {{"SIDEBAND_FORK", "ignore"}});
  EXPECT_THAT(samples_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "done\n");
}

TEST_F(Forks, ChildKeepsWhatOtherThreadsHadOnTheirStacks) {
  EXPECT_EQ(forker({"borrow"}).status, 0);
  EXPECT_THAT(samples_in("workload::in_child"), ElementsAre(Pair(_, Gt(70)))) << "it had an agent";
}

TEST_F(Forks, ChildIsNotFollowedUnderALaterSeccompFilter) {
  EXPECT_EQ(forker({"lock-down"}).status, 0);
  Launch contained = profiled({workload_path("forker"), "lock-down"}, out_);
  contained.denied_calls = {SYS_io_uring_setup};
  EXPECT_EQ(run(contained).status, 0);
  EXPECT_THAT(samples_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70)), Pair(_, Gt(70))));
  EXPECT_THAT(samples_in("workload::in_child"), IsEmpty());
}

TEST_F(Forks, ChildIsNotFollowedWithAnUnknownAllocator) {
  const Outcome outcome = forker(
      {"borrow"}, {{"LD_PRELOAD", workload_path("liblocking_malloc.so") + ":" + preload_path()}});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("liblocking_malloc.so replaces malloc"));
  EXPECT_THAT(samples_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
  EXPECT_THAT(samples_in("workload::in_child"), IsEmpty());
}

TEST_F(Forks, StubForMallocInAProgramWithoutPieIsNoAllocator) {
  const std::vector<std::string> command{workload_path("forker_no_pie"), "borrow"};
  EXPECT_THAT(run(profiled(command, out_)).err, Not(HasSubstr("replaces malloc")));
  EXPECT_THAT(samples_in("workload::in_child"), ElementsAre(Pair(_, Gt(70))));
  const std::string both = workload_path("liblocking_malloc.so") + ":" + preload_path();
  EXPECT_THAT(run(profiled(command, out_, {{"LD_PRELOAD", both}})).err,
              HasSubstr("liblocking_malloc.so replaces malloc"));
}

TEST_F(Forks, AnyThreadMayExit) {
  EXPECT_EQ(forker({"exit"}).status, 42);
  EXPECT_THAT(samples_in("workload::in_parent"), ElementsAre(Pair(_, Gt(70))));
}

TEST_F(Forks, NginxAnswersAsBeforeAndBothWorkersAreProfiled) {
  const std::string port = free_port();
  // Started by root, its workers become nobody.
  fs::create_directory(out_);
  fs::permissions(out_, fs::perms::all);
  write_whole(scratch_ / "page", std::string(200'000, 'x') + "end");
  std::string temporary;
  for (const char* const kind : {"client_body", "proxy", "fastcgi", "uwsgi", "scgi"})
    temporary += concat(kind, "_temp_path tmp;");
  write_whole(scratch_ / "nginx.conf",
              concat("daemon off; worker_processes 2; pid pid; events {} http { access_log off; "
                     "gzip on; gzip_types *; ",
                     temporary, "server { listen 127.0.0.1:", port, " reuseport; root .; } }"));
  Process nginx{
      profiled({"/usr/sbin/nginx", "-p", scratch_.path(), "-e", "log", "-c", "nginx.conf"}, out_,
               {{"SIDEBAND_INTERVAL", "200ms"}})};
  const auto fetch = [&] {
    return run({{"curl", "-s", "--compressed", "http://127.0.0.1:" + port + "/page"}}).out;
  };
  EXPECT_TRUE(eventually([&] { return !fetch().empty(); })) << nginx.errors();
  EXPECT_TRUE(eventually([&] {
    EXPECT_TRUE(fetch() == read_whole(scratch_ / "page"));
    return samples_in("deflate").size() == 2;
  }));
  ::kill(nginx.pid(), SIGTERM);
  EXPECT_EQ(nginx.finish().status, 0);
  EXPECT_THAT(Recording{out_}.merged().processes, SizeIs(3));
  EXPECT_EQ(read_whole(scratch_ / "log"), "");
}

TEST_F(Forks, RedisSavesInTheBackgroundAndThatChildIsProfiled) {
  const std::string port = free_port();
  Process redis{profiled({"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
                          "--dir", scratch_.path(), "--logfile", "log", "--enable-debug-command",
                          "yes", "--rdb-key-save-delay", "-20"},
                         out_)};
  const auto ask = [&](std::vector<std::string> words) {
    words.insert(words.begin(), {"redis-cli", "-p", port});
    return run({words}).out;
  };
  ASSERT_TRUE(eventually([&] {
    return ask({"debug", "populate", "600000"}) == "OK\n";
  })) << redis.errors();
  EXPECT_THAT(ask({"bgsave"}), HasSubstr("started"));
  EXPECT_EQ(ask({"get", "key:7"}), "value:7\n");
  EXPECT_TRUE(eventually([&] {
    return ask({"info", "persistence"}).find("rdb_bgsave_in_progress:0") != std::string::npos;
  }));
  EXPECT_THAT(ask({"info", "persistence"}), HasSubstr("rdb_last_bgsave_status:ok"));
  ask({"shutdown", "nosave"});
  const std::string parent = std::to_string(redis.pid());
  EXPECT_EQ(redis.finish().status, 0);
  EXPECT_THAT(samples_in("rdbSaveRio"), ElementsAre(Pair(Ne(parent), Gt(0))));
  EXPECT_THAT(samples_in("debugCommand"), ElementsAre(Pair(parent, Gt(0))));
}

TEST_F(Forks, ChildThatInheritsEventsOnAnOlderKernelIsNotTakenForItsParent) {
  const Scratch out;
  const Outcome outcome =
      run(profiled({workload_path("forker"), "compute"}, out.path(),
                   {{"LD_PRELOAD", concat(workload_path("libold_kernel.so"), ":", preload_path())},
                    {"SIDEBAND_FORK", "ignore"}}));
  EXPECT_EQ(outcome.status, 0);
  const Recording recording{out.path()};
  EXPECT_GT(recording.count("in_parent"), 70);
  EXPECT_EQ(recording.count("workload::in_child"), 0);
}

}  // namespace
}  // namespace sideband::test
