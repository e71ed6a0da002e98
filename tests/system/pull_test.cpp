// What SIDEBAND_LISTEN serves, and to whom.

#include <netinet/in.h>

#include <csignal>
#include <list>

#include "sideband/detail/format/decode.hpp"
#include "sideband/detail/http/socket_address.hpp"
#include "support/served.hpp"

namespace sideband::test {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr const char* kToken = "0123456789abcdef-token";

class Pull : public Served {
 protected:
  [[nodiscard]] Profile profile_of(const Page& page) const {
    EXPECT_EQ(page.status, 200) << page.body;
    write_whole(scratch_ / "pulled.gz", page.body);
    auto profile = decode<Profile>(run({{"gzip", "-dc", scratch_ / "pulled.gz"}}).out);
    EXPECT_TRUE(profile) << profile.error().message;
    return profile ? std::move(*profile) : Profile{};
  }

  [[nodiscard]] Profile pull(const std::string& name) const {
    return profile_of(get("/debug/pprof/" + name));
  }

  /// Of the samples that have `function`.
  static double sum(const Profile& profile, std::size_t value, std::string_view function) {
    double total = 0;
    for (const Sample& sample : profile.samples) {
      const auto is_it = [&](LocationId id) { return profile.name(id).starts_with(function); };
      if (std::any_of(sample.locations.begin(), sample.locations.end(), is_it))
        total += static_cast<double>(sample.values.at(value));
    }
    return total;
  }

  [[nodiscard]] Descriptor connect() const {
    const auto place = SocketAddress::of(ListenAddress::parse(address_).value());
    auto socket = Descriptor::adopt(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
    EXPECT_EQ(::connect(socket->get(), place->get(), place->size), 0);
    return std::move(*socket);
  }
};

TEST_P(Pull, WindowsOverlapAndHaveTheWholeTreeWithoutAFolder) {
  Process& service =
      start({{"SIDEBAND_DIR", ""}, {"SIDEBAND_HZ", "499"}, {"SIDEBAND_LABELS", "a.b=c"}});
  service.ask("work 0.2");
  const Instant asked = now();
  Process longer{curl("/debug/pprof/profile?seconds=4")};
  Process shorter{curl("/debug/pprof/profile?seconds=3")};
  ::usleep(700'000);
  service.ask("work 0.4");
  for (const auto& [scraper, seconds] : {std::pair{&shorter, 3}, {&longer, 4}}) {
    const Profile profile = profile_of(page_of(scraper->finish()));
    EXPECT_LT(now() - asked, std::chrono::seconds{seconds + 1});
    EXPECT_NEAR(std::chrono::duration<double>{profile.duration}.count(), seconds, 0.7);
    for (const char* const function : {"workload::in_parent", "workload::in_worker"})
      EXPECT_THAT(sum(profile, 1, function) / 1e6, near(400, 70, stolen_.millis())) << function;
    EXPECT_NEAR(sum(profile, 0, "") * static_cast<double>(profile.period), sum(profile, 1, ""),
                2e6);
    EXPECT_THAT(profile.strings, IsSupersetOf({"route", "/work", "a_b", "c"}));
    for (const Location& location : profile.locations)
      EXPECT_THAT(location.address, AllOf(Gt(0U), Lt(1ULL << 63U)));
  }
  EXPECT_FALSE(fs::exists(out_));
}

TEST_P(Pull, MemoryAndLocksHaveTotalsAndDifferences) {
  Process& service = start({{"SIDEBAND_HEAP", "on"}, {"SIDEBAND_LOCKS", "on"}});
  const auto after = [&](const std::string& order, const std::string& name) {
    service.ask(order);
    ::usleep(300'000);  // A batch that has just ended would serve.
    return pull(name);
  };
  EXPECT_EQ(sum(after("leak 16", "allocs"), 1, "workload::leak") / kMebibyte, 16);
  const Profile heap = after("leak 32", "heap");
  EXPECT_EQ(heap.duration, Nanos{});
  EXPECT_EQ(heap.at(heap.sample_types.at(3).type), "inuse_space");
  for (const std::size_t value : {1U, 3U})
    EXPECT_EQ(sum(heap, value, "workload::leak") / kMebibyte, 48);
  EXPECT_GT(sum(after("contend", "block"), 1, "workload::contend"), 20e6);
  EXPECT_GT(sum(pull("mutex"), 1, "workload::hold"), 20e6);

  Process difference{curl("/debug/pprof/heap?seconds=2")};
  ::usleep(800'000);
  service.ask("leak 24");
  const Profile grown = profile_of(page_of(difference.finish()));
  for (const std::size_t value : {1U, 3U})
    EXPECT_EQ(sum(grown, value, "workload::leak") / kMebibyte, 24);
}

TEST_P(Pull, ToolsOfOthersAcceptWhatItServes) {
  StandIn server;
  server.tell("always 503");
  Process& service = start({{"SIDEBAND_LISTEN", socket_},
                            {"SIDEBAND_URL", server.url()},
                            {"SIDEBAND_SERVICE", "a\"b\\\nc"}});
  for (const char* const name : {"allocs", "mutex", "block", "goroutine"})
    EXPECT_THAT(pull(name).samples, IsEmpty());
  service.ask("work 0.3");
  EXPECT_THAT(control({}).out, AllOf(HasSubstr("last_delivery=never"), HasSubstr("hz=99\n")));
  EXPECT_NEAR(
      metric("sideband_sampled_cpu_seconds_total") / metric("sideband_process_cpu_seconds_total"),
      1, 0.3 + stolen_.millis() / 600);
  EXPECT_GT(metric("sideband_spool_bytes"), 0);
  EXPECT_GT(metric("sideband_spool_age_seconds"), 0);
  write_whole(scratch_ / "metrics", get("/metrics").body);
  const Outcome checked = run({{"sh", "-c", "promtool check metrics <" + scratch_ / "metrics"}});
  EXPECT_EQ(checked.status, 0) << checked.err;

  server.tell("always ok");
  EXPECT_EQ(control({"flush"}).out, "flushed\n");
  EXPECT_TRUE(eventually([&] { return metric("sideband_spool_batches") == 0; }));
  EXPECT_GT(metric("sideband_last_delivery_timestamp_seconds"), 1e9);
}

INSTANTIATE_TEST_SUITE_P(Users, Pull, Values(User::root, User::ordinary), &user_name);

using Access = Pull;

TEST_P(Access, OtherAddressesNeedAToken) {
  const Outcome refused = run(service({"served"}, {{"SIDEBAND_LISTEN", "0.0.0.0:1"}}));
  EXPECT_THAT(refused.err, HasSubstr("needs SIDEBAND_LISTEN_TOKEN"));
  EXPECT_EQ(refused.status, 0);
}

TEST_P(Access, LoopbackServesNoWebPageAndTakesNoChange) {
  start();
  EXPECT_EQ(get("/metrics", {"-H", "Host: localhost:1"}).status, 200);
  for (const char* const header :
       {"Host: evil.test", "Host: 127.0.0.1.evil.test", "Host: evil.test@localhost", "Origin: null",
        "Sec-Fetch-Site: cross-site"})
    EXPECT_EQ(get("/metrics", {"-H", header}).status, 403) << header;
  EXPECT_THAT(control({"set", "hz=1"}).err, HasSubstr("changes need"));
  EXPECT_EQ(control({"flush"}).status, 1);
  EXPECT_EQ(get("/control/settings?SIDEBAND_HZ=1").status, 405);
  EXPECT_EQ(get("/debug/pprof/cmdline").status, 404);
  for (const char* const query : {"seconds=0", "seconds=3601", "seconds=x", "debug=1", "scope=x"})
    EXPECT_EQ(get(concat("/debug/pprof/profile?", query)).status, 400) << query;
  EXPECT_EQ(get("/", {"-H", "Long: " + std::string(9000, 'x')}).status, 400);
}

TEST_P(Access, TokenIsNeededOnceItIsSetAndAddsNoDestination) {
  write_whole(scratch_ / "token", concat("\xEF\xBB\xBF", kToken, "\r\n"));
  start({{"SIDEBAND_LISTEN_TOKEN", "@" + scratch_ / "token"}});
  EXPECT_EQ(get("/metrics").status, 401);
  EXPECT_EQ(get("/metrics", {"--oauth2-bearer", "0123456789abcdef-tokeN"}).status, 401);
  EXPECT_EQ(get("/metrics", {"-u", concat("any:", kToken), "-H", "Host: web-3"}).status, 200);
  EXPECT_THAT(control({"set", "hz=7", "--token-file", scratch_ / "token"}).out,
              HasSubstr("hz=7\n"));
  for (const char* const name : {"SIDEBAND_URL", "SIDEBAND_DIR", "SIDEBAND_PROBES"}) {
    const Page page =
        get(concat("/control/settings?", name, "=x"), {"-XPOST", "--oauth2-bearer", kToken});
    EXPECT_THAT(page.body, HasSubstr("cannot change")) << page.status;
  }
}

TEST_P(Access, SocketTakesChangesOnlyFromItsOwnUserAndOutlastsAKill) {
  SIDEBAND_NEEDS(root);
  ::kill(start({{"SIDEBAND_LISTEN", socket_}}).pid(), SIGKILL);
  process_->finish();
  start();
  fs::permissions(socket_.substr(5), fs::perms::all);
  const auto as = [&](const char* user, const char* action) {
    return run({{"setpriv", concat("--reuid=", user), reachable(tool_path()), "control", address_,
                 action}})
        .status;
  };
  EXPECT_EQ(as("65533", "health"), 0);
  EXPECT_EQ(as("65533", "flush"), 1);
  EXPECT_EQ(as("65534", "flush"), 0);
  process_->finish();
  EXPECT_FALSE(fs::exists(socket_.substr(5)));
}

TEST_P(Access, SilentAndWaitingClientsKeepNobodyOut) {
  start();
  std::list<Descriptor> clients;
  for (int index = 0; index < 100; ++index) {
    const std::string_view text =
        index < 20 ? "GET /debug/pprof/profile HTTP/1.1\r\n\r\n" : "GET /me";
    ASSERT_GT(::write(clients.emplace_back(connect()).get(), text.data(), text.size()), 0);
  }
  EXPECT_EQ(get("/metrics", {"-m", "4"}).status, 200);
  EXPECT_EQ(get("/debug/pprof/profile?seconds=1").status, 429);
  clients.clear();
  EXPECT_TRUE(eventually([&] { return get("/debug/pprof/profile?seconds=1").status == 200; }));
}

TEST_P(Access, TakenPortIsReportedInTheLogFileAndTheRestGoesOn) {
  start({{"SIDEBAND_DIR", ""}});
  Process second{
      service({"served"}, {{"SIDEBAND_LISTEN", address_}, {"SIDEBAND_LOG_FILE", "log"}})};
  second.read_line();
  second.ask("work 0.2");
  const auto logs = [&](const char* text) {
    return eventually([&] { return read_whole(scratch_ / "log").find(text) != std::string::npos; });
  };
  EXPECT_TRUE(logs("Address already in use"));
  fs::remove(scratch_ / "log");
  process_->finish();
  EXPECT_TRUE(logs("listening on"));
  EXPECT_THAT(control({}).out, HasSubstr(concat("pid=", std::to_string(second.pid()))));
  EXPECT_EQ(second.finish().err, "");
  EXPECT_GT(Recording{out_}.health().samples, 20U);
}

TEST_P(Access, ChildServesOnceItsParentHasGone) {
  Process daemon{
      service({"/usr/bin/perl", "-e", R"(exit if fork; $| = 1; print "ready\n"; <STDIN>)"},
              {{"SIDEBAND_LISTEN", address_}})};
  daemon.read_line();
  ::usleep(300'000);
  EXPECT_TRUE(eventually([&] { return control({}).status == 0; })) << daemon.errors();
  EXPECT_THAT(control({}).out, Not(HasSubstr(concat("pid=", std::to_string(daemon.pid()), "\n"))));
}

TEST_P(Access, StartScriptLeavesTheAddressToItsService) {
  for (const std::string& folder : {out_, std::string{}}) {
    Launch launch = service({"served"}, {{"SIDEBAND_LISTEN", address_}, {"SIDEBAND_DIR", folder}});
    launch.command.insert(
        launch.command.begin(),
        {"/bin/bash", "-c", R"(timeout --foreground 60 "$@" | tee /dev/null)", "script"});
    Process script{launch};
    script.read_line();
    ASSERT_TRUE(eventually([&] { return control({}).status == 0; })) << script.errors();
    const std::string health = control({}).out;
    const int pid = std::stoi(health.substr(health.find("pid=") + 4));
    EXPECT_EQ(read_whole(concat("/proc/", std::to_string(pid), "/comm")), "served\n");
    EXPECT_THAT(script.finish().err, Not(HasSubstr("in use")));
  }
}

INSTANTIATE_TEST_SUITE_P(Users, Access, Values(User::ordinary), &user_name);

TEST(AlertRules, FireForABlindAgentAndNotForAHealthyOne) {
  const Outcome outcome =
      run({{"promtool", "test", "rules", source_path("tests/data/alerts-test.yml")}});
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
}

}  // namespace
}  // namespace sideband::test
