// The election and the shared cache.

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "support/bpf_fixture.hpp"

namespace sideband::test {
namespace {

class BpfSharing : public BpfFixture {
 protected:
  [[nodiscard]] Launch member(const std::string& name) const {
    return service("auto", {{"SIDEBAND_CACHE_DIR", cache_},
                            {"SIDEBAND_SERVICE", name},
                            {"SIDEBAND_INTERVAL", "200ms"}});
  }

  /// The health in the service's latest batch.
  [[nodiscard]] Health latest(const std::string& name) const {
    Health health;
    for (const Profile& batch : read_stored(out_).batches) {
      if (batch.extension->process.service == name) health = batch.extension->health;
    }
    return health;
  }

  void start_host() {
    host_.emplace(Launch{{tool_path(), "host", "-o", scratch_ / "host", "--cache-dir", cache_}});
    ASSERT_TRUE(eventually([&] { return fs::exists(cache_ + "/publisher.holder"); }))
        << host_->errors();
  }

  [[nodiscard]] std::string entry(const std::string& id) const {
    return concat(cache_, "/", trim(read_whole("/proc/sys/kernel/random/boot_id")), "-", id,
                  ".prog");
  }

  /// A service that has CAP_PERFMON and the cache's group, and nothing else.
  Launch limited(const std::string& mode) {
    return {{"setpriv", "--reuid=65534", "--regid=0", "--clear-groups", "--inh-caps=+perfmon",
             "--ambient-caps=+perfmon", "env", "LD_PRELOAD=" + scratch_.copy_in(preload_path()),
             "SIDEBAND_DIR=" + out_, "SIDEBAND_HZ=999", "SIDEBAND_CACHE_DIR=" + cache_,
             "SIDEBAND_BPF=" + mode, scratch_.copy_in(workload_path("host"), "service"), "serve"}};
  }

  std::string cache_ = scratch_ / "cache";
  std::optional<Process> host_;
};

TEST_F(BpfSharing, OfTwoContainersOnlyOneSamplesTheHost) {
  const auto contained = [&](const std::string& name) {
    Launch launch = member(name);
    launch.command.insert(launch.command.begin(),
                          {"unshare", "--net", "--ipc", "--pid", "--kill-child", "--mount-proc",
                           "env", "LD_PRELOAD=" + preload_path()});
    launch.environment["LD_PRELOAD"] = "";
    launch.environment["SIDEBAND_CACHE_DIR"] = scratch_ / name;
    return launch;
  };
  Process first{contained("first")};
  first.read_line();
  Process second{contained("second")};
  second.read_line();
  EXPECT_TRUE(
      eventually([&] { return latest("first").bpf == "host" && latest("second").bpf == "self"; }));
  first.finish();
  EXPECT_TRUE(eventually([&] { return latest("second").bpf == "host"; }));
}

TEST_F(BpfSharing, ThreeAgentsCountAWorkloadOnceThoughTheElectedOneIsKilled) {
  Process elected{member("elected")};
  elected.read_line();
  Process standby{member("standby")};
  standby.read_line();
  Launch inside = member("inside");
  inside.command = runner().command;
  Process worker{inside};
  const std::string id = worker.ask("load");
  worker.ask("run 1");
  EXPECT_EQ(latest("elected").bpf, "host");
  for (const char* const name : {"standby", "inside"}) {
    EXPECT_EQ(latest(name).bpf, "self");
    EXPECT_EQ(latest(name).host_sampler,
              concat("elected (pid ", std::to_string(elected.pid()), ")"));
  }

  ::kill(elected.pid(), SIGKILL);
  elected.finish();
  worker.ask("run 1");
  const std::string successor = latest("standby").bpf == "host" ? "standby" : "inside";
  EXPECT_NE(latest("standby").bpf, latest("inside").bpf);
  EXPECT_THAT(latest("standby").host_sampler, StartsWith(successor));
  worker.finish();
  standby.finish();

  const Json program = with_id(tool_json({"report", out_})["bpf_programs"], id);
  EXPECT_THAT(program["total"]["samples"].get<double>(), near(2000, 200, stolen_.millis()));
  EXPECT_NEAR(
      program["total"]["samples"].get<double>() / program["in_service"]["samples"].get<double>(), 1,
      0.05);
}

TEST_F(BpfSharing, ServiceWithOnlyPerfmonGetsLinesAndLoadersFromSidebandHost) {
  start_host();
  Process earlier{runner()};
  const std::string earlier_id = earlier.ask("load");
  ASSERT_TRUE(eventually([&] { return fs::exists(entry(earlier_id)); }));
  EXPECT_EQ(fs::status(cache_).permissions(), static_cast<fs::perms>(02750));
  EXPECT_EQ(fs::status(entry(earlier_id)).permissions(), static_cast<fs::perms>(0640));

  start_agent(limited("host"));
  Process later{runner("hot_last")};
  const std::string later_id = later.ask("load");
  earlier.ask("run 0.3");
  later.ask("run 0.3");
  later.ask("unload");
  EXPECT_THAT(agent_->errors(), Not(HasSubstr("no source lines")));
  finish();
  EXPECT_THAT(tool_json({"report", out_})["bpf_lines"].dump(),
              AllOf(HasSubstr("// half"), HasSubstr("// hot line")));
  EXPECT_EQ(with_id(tool_json({"progs", out_}), earlier_id)["loader"]["pid"], earlier.pid());
  EXPECT_THAT(run_tool({"annotate", later_id, out_}).out, HasSubstr("imul"));

  const Outcome live =
      run({{tool_path(), "progs", "--json", "--sample", "0"}, {{"SIDEBAND_CACHE_DIR", cache_}}});
  EXPECT_EQ(with_id(Json::parse(live.out), earlier_id)["loader"]["pid"], earlier.pid());
  ::kill(host_->pid(), SIGTERM);
  EXPECT_EQ(host_->finish().status, 0);
  EXPECT_GT(Recording{scratch_ / "host"}.count("/first_part;"), 0);
}

TEST_F(BpfSharing, AgentWithoutProgramAccessGivesWayAndLearnsOlderPrograms) {
  Process older{runner()};
  const std::string id = older.ask("load");
  Launch blind = member("blind");
  blind.denied_calls = {SYS_bpf};
  start_agent(blind);
  ASSERT_TRUE(eventually([&] { return latest("blind").bpf == "host"; }));
  start_host();
  EXPECT_TRUE(eventually([&] { return latest("blind").host_sampler.starts_with("bpf-host"); }));
  EXPECT_EQ(latest("blind").bpf, "self");
  EXPECT_TRUE(eventually([&] { return with_id(tool_json({"progs", out_}), id).contains("type"); }));
}

TEST_F(BpfSharing, LaterAgentLearnsTheLoaderAndPrunesWhatIsStale) {
  start_host();
  Process kept{runner()};
  Process dropped{runner("left")};
  const std::string kept_id = kept.ask("load");
  const std::string dropped_id = dropped.ask("load");
  ASSERT_TRUE(
      eventually([&] { return fs::exists(entry(kept_id)) && fs::exists(entry(dropped_id)); }));
  host_.reset();
  dropped.finish();
  const std::string other_boot = cache_ + "/00000000-0000-0000-0000-000000000000-5.prog";
  write_whole(other_boot, "");
  write_whole(cache_ + "/notes.prog", "not ours");

  start_agent(member("later"));
  EXPECT_TRUE(
      eventually([&] { return !fs::exists(entry(dropped_id)) && !fs::exists(other_boot); }));
  finish();
  EXPECT_EQ(with_id(tool_json({"progs", out_}), kept_id)["loader"]["pid"], kept.pid());
  EXPECT_TRUE(fs::exists(cache_ + "/notes.prog"));
}

TEST_F(BpfSharing, DamagedEntryIsIgnoredWithAWarning) {
  start_host();
  start_agent(limited("host"));
  Process other{runner()};
  const std::string id = other.ask("load");
  ASSERT_TRUE(eventually([&] { return fs::exists(entry(id)); }));
  fs::resize_file(entry(id), 100);
  other.ask("run 0.3");
  const Recording recording = finish();
  EXPECT_THAT(recording.health().notes, Contains(HasSubstr("damaged entry")));
  EXPECT_GT(recording.count("/first_part;"), 80);
}

TEST_F(BpfSharing, FolderThatOthersCouldWriteIsIgnoredWithAWarning) {
  const std::vector<std::function<void()>> faults{
      [&] { fs::permissions(cache_, fs::perms::others_write, fs::perm_options::add); },
      [&] { fs::permissions(cache_, fs::perms::group_write, fs::perm_options::add); },
      [&] { ASSERT_EQ(::chown(cache_.c_str(), 65534, 0), 0); },
      [&] {
        fs::rename(cache_, scratch_ / "elsewhere");
        fs::create_directory_symlink(scratch_ / "elsewhere", cache_);
      }};
  for (const auto& fault : faults) {
    fs::create_directory(cache_);
    fs::permissions(cache_, fs::perms::owner_all);
    fs::remove_all(out_);
    fault();
    start_agent(member("wary"));
    EXPECT_THAT(agent_->finish().err, HasSubstr("the shared cache is ignored"));
    EXPECT_EQ(latest("wary").bpf, "host");
    EXPECT_THAT(files_in(cache_), IsEmpty());
    fs::remove(cache_);
  }
}

TEST_F(BpfSharing, ElectionSurvivesTheFolderBeingDeleted) {
  Process first{member("first")};
  first.read_line();
  start_agent(member("second"));
  ASSERT_TRUE(eventually([&] { return latest("second").bpf == "self"; }));
  fs::rename(cache_, scratch_ / "old");
  fs::remove_all(scratch_ / "old");
  EXPECT_TRUE(eventually([&] {
    const std::string holder = read_whole(cache_ + "/host.holder");
    return !holder.empty() && latest("first").host_sampler == holder &&
           latest("second").host_sampler == holder;
  }));
  EXPECT_NE(latest("first").bpf, latest("second").bpf);
}

}  // namespace
}  // namespace sideband::test
