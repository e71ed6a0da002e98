// HTTP, TLS and proxies, and what a bad network may not do to the application.

#include <sys/syscall.h>

#include "support/servers.hpp"

namespace sideband::test {
namespace {

class Transport : public UploadFixture {
 protected:
  void SetUp() override { write_batches(3); }

  static std::string with_host(std::string url, const std::string& host) {
    return url.replace(url.find("127.0.0.1"), 9, host);
  }

  /// The calls of a service that sends a few batches to a collector, which must get them all.
  std::string trace_service(const std::vector<long>& denied) {
    RunningCollector collector{collected_};
    Launch launch = service(collector.url());
    launch.environment.erase("LD_PRELOAD");
    launch.command.insert(
        launch.command.begin(),
        {"strace", "-f", "-y", "-o", scratch_ / "trace", "-E", "LD_PRELOAD=" + preload_path(), "-e",
         "trace=io_uring_enter,connect,sendto,sendmsg,recvfrom,recvmsg,write,writev,pwrite64"});
    launch.denied_calls = denied;
    Process shop{launch};
    EXPECT_TRUE(eventually([&] { return batches_below(collected_).size() >= 3; })) << shop.errors();
    EXPECT_EQ(shop.finish().status, 0);
    EXPECT_EQ(batches_below(collected_), batches_below(out_));
    return read_whole(scratch_ / "trace");
  }

  /// The service works, writes its files and exits, while its uploads would wait ten minutes.
  void expect_undisturbed(Launch launch) {
    launch.environment["SIDEBAND_UPLOAD_TIMEOUT"] = "10m";
    Process shop{launch};
    shop.read_line();
    shop.ask("work");
    EXPECT_TRUE(eventually([&] { return batches_below(out_).size() >= 5; }));
    const Outcome outcome = shop.finish();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err,
                AllOf(HasSubstr("next process will do that"), Not(HasSubstr("takes too long"))));
    EXPECT_GT(Recording{out_}.count("workload::before"), 250);
    fs::remove_all(out_);
  }
};

TEST_F(Transport, KeepsOneConnectionOverIpv6WithAPrefixAndCredentials) {
  for (const char* const io : {"uring", "plain"}) {
    StandIn server{{"--ipv6"}};
    const std::string url = "http://ann:p%40ss@" + server.url().substr(7) + "/base?key=1";
    EXPECT_EQ(upload(url, {{"SIDEBAND_IO", io}, {"SIDEBAND_HEADERS", "X-Scope-OrgID=team"}}).status,
              0);
    const Json requests = server.requests();
    ASSERT_EQ(requests.size(), 3U);
    EXPECT_EQ(requests[0]["port"], requests[2]["port"]);
    EXPECT_EQ(requests[2]["path"], "/base/v1/batches?key=1");
    EXPECT_EQ(requests[2]["headers"]["host"], server.url().substr(7));
    EXPECT_EQ(requests[2]["headers"]["authorization"], "Basic YW5uOnBAc3M=");
    EXPECT_EQ(requests[2]["headers"]["x-scope-orgid"], "team");
  }
}

TEST_F(Transport, SurvivesResetsInALargeBodyStallsAndGarbage) {
  Profile large = recent().profile();
  while (large.strings.size() < 100'000)
    large.strings.push_back(hex_bytes(content_key(large.strings.back())));
  write_whole(input_, frame_of(large));
  for (const char* const io : {"uring", "plain"}) {
    StandIn server;
    server.tell("script reset stall garbage");
    const Outcome outcome =
        upload(server.url(), {{"SIDEBAND_IO", io}, {"SIDEBAND_UPLOAD_TIMEOUT", "500ms"}});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("timed out"), HasSubstr("not valid HTTP")));
    EXPECT_THAT(server.statuses(), ElementsAre(0, 0, 0, 200));
  }
}

TEST_F(Transport, RefusesWrongExpiredAndUntrustedCertificates) {
  const Variables trust{{"SIDEBAND_TLS_CA", certificate("ca.pem")}};
  for (const auto& [name, cause] : Variables{{"wrong-host.pem", "mismatch"},
                                             {"expired.pem", "has expired"},
                                             {"untrusted.pem", "issuer"}}) {
    StandIn server{{"--cert", certificate(name)}};
    for (const char* const host : {"127.0.0.1", "localhost"}) {
      const Outcome outcome = upload(with_host(server.url(), host), trust);
      EXPECT_EQ(outcome.status, 1);
      EXPECT_THAT(outcome.err, AllOf(HasSubstr("certificate is refused"), HasSubstr(cause)));
    }
    EXPECT_THAT(server.statuses(), IsEmpty());
  }
  StandIn good{{"--cert", certificate("good.pem")}};
  EXPECT_EQ(upload(good.url()).status, 1) << "the system does not trust our CA";
  EXPECT_EQ(upload(good.url(), trust).status, 0);
  EXPECT_EQ(upload(with_host(good.url(), "localhost"), trust).status, 0);
  EXPECT_THAT(good.statuses(), AllOf(SizeIs(6), Each(200)));

  StandIn plain;
  EXPECT_EQ(upload("https" + plain.url().substr(4), trust, {"--retry-for", "0"}).status, 1);
  EXPECT_THAT(plain.statuses(), IsEmpty());
}

TEST_F(Transport, AgentPresentsAClientCertificateUntilItsExit) {
  SIDEBAND_NEEDS(user_sampling);
  StandIn server{{"--cert", certificate("good.pem"), "--client-ca", certificate("ca.pem")}};
  Variables tls{{"SIDEBAND_TLS_CA", certificate("ca.pem")}, {"SIDEBAND_INTERVAL", "1h"}};
  EXPECT_EQ(upload(server.url(), tls, {"--retry-for", "0"}).status, 1);
  tls.insert({{"SIDEBAND_TLS_CERT", certificate("client.crt")},
              {"SIDEBAND_TLS_KEY", certificate("good.key")}});
  EXPECT_THAT(upload(server.url(), tls).err, HasSubstr("good.key: key values mismatch"));
  tls["SIDEBAND_TLS_KEY"] = certificate("client.key");

  // This application uses OpenSSL itself, and forks.
  Launch launch = service(server.url(), tls);
  launch.command = {"/usr/bin/python3", "-c",
                    "import os, ssl\nfor _ in range(30):\n"
                    "  if not os.fork(): ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT); os._exit(0)\n"
                    "  assert os.wait()[1] == 0"};
  const Outcome outcome = run(launch);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(server.statuses(), ElementsAre(200)) << outcome.err;
}

TEST_F(Transport, HttpsWorksIfAnyObjectOfTheProgramHasOpenSsl) {
  StandIn secure{{"--cert", certificate("good.pem")}};
  StandIn plain;
  const auto post = [&](const std::string& program, const StandIn& server) {
    const Outcome outcome = run(
        {{build_path("tests/http/mixed_build/" + program), server.url(), certificate("ca.pem")}});
    EXPECT_EQ(outcome.status, 0) << program << outcome.err;
    return outcome.out;
  };
  const std::string success = post("openssl_absent", plain);
  ASSERT_THAT(success, MatchesRegex("[0-9]+ 200\n"));
  EXPECT_THAT(post("openssl_absent", secure), HasSubstr("https needs OpenSSL"));
  // Both objects succeed, and give the client the same size.
  for (const char* const program : {"openssl_first", "openssl_last"}) {
    EXPECT_EQ(post(program, secure), success + success) << program;
    EXPECT_EQ(post(program, plain), success + success) << program;
  }
  EXPECT_EQ(secure.requests().size(), 4U);
  EXPECT_EQ(plain.requests().size(), 5U);
}

TEST_F(Transport, GoesThroughProxiesUnlessExempt) {
  StandIn proxy;
  const std::string address = "bob:word@" + proxy.url().substr(7);
  EXPECT_EQ(upload("http://collector.invalid:81", {{"HTTP_PROXY", address}}).status, 0);
  EXPECT_EQ(proxy.requests()[0]["path"], "http://collector.invalid:81/v1/batches");
  EXPECT_EQ(proxy.requests()[0]["headers"]["proxy-authorization"], "Basic Ym9iOndvcmQ=");

  StandIn server{{"--cert", certificate("good.pem")}};
  Variables environment{{"https_proxy", "http://" + address},
                        {"SIDEBAND_TLS_CA", certificate("ca.pem")},
                        {"SIDEBAND_HEADERS", "Authorization=Bearer t"}};
  EXPECT_EQ(upload(server.url(), environment).status, 0);
  const Json tunnel = proxy.requests().back();
  EXPECT_EQ(tunnel["method"], "CONNECT");
  EXPECT_FALSE(tunnel["headers"].contains("authorization"));
  EXPECT_EQ(server.requests().at(0)["headers"]["authorization"], "Bearer t");
  EXPECT_FALSE(server.requests()[0]["headers"].contains("proxy-authorization"));

  environment["NO_PROXY"] = "elsewhere.invalid, 127.0.0.0/8";
  EXPECT_EQ(upload(server.url(), environment).status, 0);
  EXPECT_EQ(proxy.requests().size(), 4U);
  EXPECT_EQ(server.requests().size(), 6U);
}

TEST_F(Transport, SecretsReachNeitherLogNorDiskAndMayBeReplaced) {
  SIDEBAND_NEEDS(user_sampling);
  StandIn server;
  server.tell("script 401 400");
  write_whole(scratch_ / "headers", "Authorization: Bearer first-s3cret\n");
  Process shop{
      service("http://ann:pass-s3cret@" + server.url().substr(7) + "?key=query-s3cret",
              {{"SIDEBAND_HEADERS", "@" + scratch_ / "headers"}, {"SIDEBAND_LOG", "debug"}})};
  ASSERT_TRUE(eventually([&] { return server.requests().size() > 2; }));
  write_whole(scratch_ / "headers", "Authorization: Bearer second-s3cret\n");
  EXPECT_TRUE(eventually([&] {
    return server.requests().back()["headers"]["authorization"] == "Bearer second-s3cret";
  }));
  server.tell("down");
  const Outcome outcome = shop.finish();
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("status 401: scripted, for Bearer ***"), Not(HasSubstr("s3cret"))));
  const Outcome stored =
      run({.command = {"sh", "-ec", "zstd -dc *.sband; cat .spool/*"}, .folder = out_});
  EXPECT_EQ(stored.status, 0) << stored.err;
  EXPECT_THAT(stored.out, AllOf(HasSubstr("sideband-spool"), Not(HasSubstr("s3cret"))));
}

TEST_F(Transport, FilesAndSocketsGoThroughIoUring) {
  SIDEBAND_NEEDS(user_sampling);
  SIDEBAND_NEEDS(io_uring);
  EXPECT_THAT(trace_service({}), AllOf(HasSubstr("io_uring_enter("), Not(HasSubstr("<socket:")),
                                       Not(HasSubstr(".sband>"))));
}

TEST_F(Transport, WorksWithIoUringSetupDenied) {
  SIDEBAND_NEEDS(user_sampling);
  EXPECT_THAT(trace_service({SYS_io_uring_setup}),
              AllOf(HasSubstr("<socket:"), HasSubstr(".sband>")));
}

TEST_F(Transport, WorksWithIoUringEnterDenied) {
  SIDEBAND_NEEDS(user_sampling);
  EXPECT_THAT(trace_service({SYS_io_uring_enter}),
              AllOf(HasSubstr("<socket:"), HasSubstr(".sband>")));
}

TEST_F(Transport, StalledServerDelaysNeitherFilesNorExit) {
  SIDEBAND_NEEDS(user_sampling);
  StandIn server;
  server.tell("always stall");
  expect_undisturbed(service(server.url()));
  expect_undisturbed(service(server.url(), {{"SIDEBAND_IO", "plain"}}));
}

class Names : public Transport {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(root); }

  /// It sees only our name server.
  Launch service_by_name(const std::string& url) {
    write_whole(scratch_ / "resolv.conf",
                concat("nameserver ", names_.read_line(), "\nsearch shop.test\n"));
    Launch launch = service(url, {{"LD_PRELOAD", ""}});
    launch.command.insert(
        launch.command.begin(),
        {"unshare", "--mount", "sh", "-c", R"(mount --bind "$0" /etc/resolv.conf && exec env "$@")",
         scratch_ / "resolv.conf",
         concat("LD_PRELOAD=", workload_path("libno_lookups.so"), ":", preload_path())});
    return launch;
  }

  Process names_{
      {{"/usr/bin/python3", source_path("tests/servers/names.py"), "collector.shop.test"}}};
};

TEST_F(Names, AreLookedUpWithoutTheApplicationsLocksOrDescriptors) {
  StandIn server;
  Process shop{service_by_name("http://collector" + server.url().substr(server.url().rfind(':')))};
  ASSERT_TRUE(eventually([&] { return !server.requests().empty(); })) << shop.errors();
  for (const std::string& fd : files_in(concat("/proc/", std::to_string(shop.pid()), "/fd")))
    EXPECT_THAT(fs::read_symlink(fd).string(), Not(StartsWith("socket:")));
  EXPECT_EQ(shop.finish().status, 0);
}

TEST_F(Names, UnknownOneIsReported) {
  Process shop{service_by_name("http://other:1")};
  EXPECT_TRUE(eventually([&] {
    return shop.errors().find("looking up other: ") != std::string::npos;
  })) << shop.errors();
}

TEST_F(Names, EndlessLookupDelaysNeitherFilesNorExit) {
  expect_undisturbed(service_by_name("http://slow.test:1"));
}

TEST_F(Transport, CommandsWithASpoolDoNotEachWaitForAStalledServer) {
  SIDEBAND_NEEDS(user_sampling);
  StandIn server;
  server.tell("always stall");
  const Launch command =
      profiled({workload_path("tasks"), "calls", "0.05"}, out_, {{"SIDEBAND_URL", server.url()}});
  const std::string mark = out_ + "/.spool/tasks@stalled";
  ASSERT_EQ(run(command).status, 0);
  ASSERT_TRUE(fs::exists(mark));
  // A command that waits to the end renews the mark.
  const auto marked_at = fs::last_write_time(mark);
  for (int round = 0; round < 3; ++round) ASSERT_EQ(run(command).status, 0);
  EXPECT_EQ(fs::last_write_time(mark), marked_at);

  server.tell("always ok");
  EXPECT_TRUE(eventually([&] { return run(command).status == 0 && !fs::exists(mark); }));
  EXPECT_THAT(server.statuses(), Contains(200).Times(::testing::Eq(batches_below(out_).size())));
}

}  // namespace
}  // namespace sideband::test
