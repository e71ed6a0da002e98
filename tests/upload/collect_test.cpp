// `sideband collect`, fed by curl and by `sideband upload`.

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <list>

#include "sideband/detail/format/container.hpp"
#include "sideband/detail/format/encode.hpp"
#include "support/servers.hpp"

namespace sideband::test {
namespace {

/// A client of a collector on loopback that sends exactly the bytes that it is given.
class RawClient {
 public:
  RawClient(const RunningCollector& collector, const std::string& bytes) {
    const auto port = static_cast<std::uint16_t>(
        std::stoi(collector.url().substr(collector.url().rfind(':') + 1)));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    const timeval timeout{15, 0};
    ::setsockopt(fd_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    EXPECT_EQ(::connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    send(bytes);
  }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;
  ~RawClient() { ::close(fd_); }

  void send(const std::string& bytes) const {
    EXPECT_EQ(::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
  }

  /// Reads until the text ends with `end`, or the collector closes the connection.
  [[nodiscard]] std::string receive(const std::string& end = "") const {
    std::string text;
    for (char next = 0; (end.empty() || !text.ends_with(end)) && ::recv(fd_, &next, 1, 0) == 1;)
      text += next;
    return text;
  }

  [[nodiscard]] bool is_closed() const {
    char next = 0;
    return ::recv(fd_, &next, 1, MSG_DONTWAIT | MSG_PEEK) == 0;
  }

 private:
  int fd_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

std::string upload_head(std::size_t length, const std::string& headers = "") {
  return concat("POST /v1/batches HTTP/1.1\r\n", headers,
                "Content-Length: ", std::to_string(length), "\r\n\r\n");
}

class Collect : public UploadFixture {
 protected:
  /// The reply's body, and then its status.
  [[nodiscard]] std::string post(const std::string& url, const std::string& body,
                                 const std::vector<std::string>& options = {}) const {
    write_whole(scratch_ / "body", body);
    std::vector<std::string> command{"curl",
                                     "-s",
                                     "-m",
                                     "8",
                                     "-w",
                                     "%{http_code}",
                                     "--data-binary",
                                     "@" + scratch_ / "body",
                                     url + "/v1/batches"};
    command.insert(command.end(), options.begin(), options.end());
    return run({command}).out;
  }

  static Json health(const std::string& url) {
    return Json::parse(run({{"curl", "-s", url + "/health"}}).out);
  }

  [[nodiscard]] std::vector<tool::RecordingPath> files() const {
    return *tool::find_recordings({collected_});
  }
};

TEST_F(Collect, StoresRecordingsThatReportAndAnnotateAlike) {
  input_ = source_path("tests/data/format-1.sband");
  RunningCollector collector{collected_};
  for (int round = 0; round < 2; ++round) EXPECT_EQ(upload(collector.url()).status, 0);
  const Stored original = read_stored(input_);
  ASSERT_THAT(files(), SizeIs(1));
  EXPECT_THAT(files()[0].path, StartsWith(collected_ + "/shop/" +
                                          original.batches[0].extension->host.hostname + "/"));
  EXPECT_EQ(fs::file_size(files()[0].path), fs::file_size(input_));
  EXPECT_EQ(fs::status(files()[0].path).permissions() & fs::perms::others_all, fs::perms::none);
  EXPECT_THAT(run_tool({"report", collected_}).out,
              AllOf(HasSubstr("shop::find_matches"), Eq(run_tool({"report", input_}).out)));
  const Outcome annotated = run_tool({"annotate", "request_firewall", collected_});
  EXPECT_EQ(annotated.status, 0) << annotated.err;
  EXPECT_THAT(annotated.out, HasSubstr("imul"));
  EXPECT_EQ(annotated.out, run_tool({"annotate", "request_firewall", input_}).out);

  EXPECT_EQ(health(collector.url())["batches_stored"], original.batches.size());
  const Outcome stopped = collector.stop(SIGTERM);
  EXPECT_EQ(stopped.status, 0);
  EXPECT_THAT(stopped.err, HasSubstr("refused 0 requests"));
}

TEST_F(Collect, KnowsRepeatsInAnyOrderAfterACrashThatToreAFile) {
  RunningCollector collector{collected_};
  const auto send = [&](std::uint64_t sequence) {
    return post(collector.url(), FakeBatch{.sequence = sequence}.frame());
  };
  for (const unsigned sequence : {5U, 2U, 7U, 3U, 6U}) EXPECT_EQ(send(sequence), "stored\n200");
  collector.stop(SIGKILL);
  for (const auto& file : files()) fs::resize_file(file.path, fs::file_size(file.path) - 9);
  collector.start();
  for (const unsigned sequence : {2U, 5U, 7U}) EXPECT_EQ(send(sequence), "stored before\n200");
  for (const unsigned sequence : {3U, 6U, 4U}) EXPECT_EQ(send(sequence), "stored\n200");
  EXPECT_EQ(batches_below(collected_).size(), 6U);
  EXPECT_EQ(Recording{collected_}.merged().read.damaged_files, 0U);
}

TEST_F(Collect, SyncsBeforeItAcknowledges) {
  RunningCollector collector{collected_};
  Process tracer{{{"strace", "-f", "-y", "-o", scratch_ / "trace", "-e",
                   "trace=fsync,fdatasync,sendto", "-p", std::to_string(collector.pid())}}};
  ASSERT_TRUE(eventually([&] { return tracer.errors().find("attached") != std::string::npos; }));
  EXPECT_EQ(post(collector.url(), recent().frame()), "stored\n200");
  collector.stop(SIGTERM);
  tracer.finish();
  const std::string trace = read_whole(scratch_ / "trace");
  ASSERT_THAT(trace, HasSubstr("HTTP/1.1 200"));
  EXPECT_THAT(trace.substr(0, trace.find("HTTP/1.1 200")),
              AllOf(ContainsRegex("fdatasync[^\n]*sband>"), HasSubstr("collected>")));
}

TEST_F(Collect, AnswersRetryWhileItCannotStore) {
  RunningCollector collector{collected_};
  write_whole(collected_ + "/fake", "a file is in the way");
  EXPECT_THAT(post(collector.url(), recent().frame()), EndsWith("Not a directory\n503"));
  EXPECT_EQ(health(collector.url())["status"], "disk_failing");
  fs::remove(collected_ + "/fake");
  EXPECT_EQ(post(collector.url(), recent().frame()), "stored\n200");
  EXPECT_EQ(health(collector.url())["status"], "ok");
}

TEST_F(Collect, KeepsToItsCapAcrossRestartsAndSparesOtherFiles) {
  fs::create_directories(collected_ + "/mine/too");
  write_whole(collected_ + "/mine/too/keep.sband", "");
  RunningCollector collector{collected_, {"--max-disk", "64K"}};
  for (const char* const instance : {"old", "new"}) {
    std::string bytes;
    for (std::uint64_t sequence = 0; sequence < 300; ++sequence)
      bytes += FakeBatch{.instance = instance, .sequence = sequence}.frame();
    ASSERT_GT(bytes.size(), 65536U);
    write_whole(input_, bytes);
    EXPECT_EQ(upload(collector.url()).status, 0);
    std::uintmax_t used = 0;
    for (const auto& file : files()) used += fs::file_size(file.path);
    EXPECT_THAT(used, AllOf(Gt(55'000U), Le(65536U)));
    EXPECT_TRUE(batches_below(collected_).contains({instance, 299}));
    collector.stop(SIGTERM);
    collector.start();
  }
  EXPECT_TRUE(fs::exists(collected_ + "/mine/too/keep.sband"));
}

TEST_F(Collect, NoNameReachesOutsideItsFolder) {
  RunningCollector collector{collected_};
  const std::vector<std::string> names{"..", "../escaped",           scratch_ / "absolute",   "",
                                       ".",  std::string(5000, 'x'), std::string{"a\0/\n", 4}};
  for (const std::string& name : names) {
    Profile batch = recent().profile();
    batch.extension->process.service = batch.extension->host.hostname = name;
    batch.extension->instance = "../" + name;
    EXPECT_EQ(post(collector.url(), frame_of(batch)), "stored\n200");
  }
  EXPECT_THAT(files_in(scratch_.path()), ElementsAre(scratch_ / "body", collected_));
  ASSERT_THAT(files(), SizeIs(names.size()));
  for (const auto& file : files())
    EXPECT_EQ(fs::path{file.path}.parent_path().parent_path().parent_path(), collected_);
}

TEST_F(Collect, RefusesMalformedAndOversizedBodies) {
  RunningCollector collector{collected_};
  const std::string& url = collector.url();
  const std::string good = recent().frame();
  std::string damaged = good;
  damaged[damaged.size() / 2] ^= 1;
  Profile dangling = recent().profile();
  dangling.samples[0].locations[0] = LocationId{99};
  FrameWriter frames = std::move(*FrameWriter::create());
  const std::string stray =
      *frames.side_record(encode(SideRecord{Part{PartKind::btf, {content_key("x")}, {"x"}}}));
  for (const std::string& body :
       {std::string{}, std::string{"hello"}, good.substr(0, 50), damaged, good + good, good + stray,
        frame_of(dangling), *frames.batch("no batch")}) {
    EXPECT_THAT(post(url, body), AllOf(StartsWith("the batch is refused"), EndsWith("400")));
  }
  Profile later = recent().profile();
  later.extension->version = kFormatVersion + 1;
  EXPECT_THAT(post(url, frame_of(later)), EndsWith("use a newer sideband\n501"));

  // None of these has to arrive, or be expanded.
  const std::string bomb = run({.command = {"sh", "-c", "truncate -s 70M zeros && zstd -c zeros"},
                                .folder = scratch_.path()})
                               .out;
  EXPECT_THAT(post(url, bomb), EndsWith("64 MiB\n413"));
  EXPECT_THAT(post(url, good, {"-H", "Content-Length: 99999999999"}), EndsWith("413"));
  EXPECT_THAT(post(url, "not zstd", {"-H", "Content-Length: 9999999"}), EndsWith("400"));
  EXPECT_THAT(post(url, good, {"-H", "Transfer-Encoding: chunked"}), EndsWith("411"));
  EXPECT_THAT(post(url, good, {"-H", "Content-Encoding: gzip"}), EndsWith("415"));
  EXPECT_THAT(post(url, good, {"-H", "X-Long: " + std::string(20'000, 'x')}), EndsWith("400"));
  EXPECT_THAT(post(url + "/elsewhere", good), EndsWith("404"));

  EXPECT_EQ(health(url)["batches_stored"], 0);
  EXPECT_EQ(post(url, good, {"-H", "Range: bytes=" + std::string(7900, '0') + "-"}), "stored\n200");
}

TEST_F(Collect, HalfSentRequestsDelayNoOneAndEndAfterTenSeconds) {
  RunningCollector collector{collected_};
  const std::string frame = recent().frame();
  std::list<RawClient> slow;
  for (int pair = 0; pair < 150; ++pair) {
    slow.emplace_back(collector, "POST /v1/batches HTTP/1.1\r\nHost:");
    slow.emplace_back(collector, upload_head(frame.size()) + frame.substr(0, 10));
  }
  const Instant start = now();
  EXPECT_EQ(health(collector.url())["status"], "ok");
  EXPECT_EQ(post(collector.url(), frame), "stored\n200");
  EXPECT_LT(now() - start, std::chrono::seconds{3});
  EXPECT_FALSE(slow.front().is_closed());

  EXPECT_THAT(slow.back().receive(), StartsWith("HTTP/1.1 408"));
  EXPECT_GT(now() - start, std::chrono::seconds{9});
  EXPECT_TRUE(eventually([&] { return slow.front().is_closed(); }));
}

TEST_F(Collect, ListsItsAgentsAndServesMetricsToThoseWithTheToken) {
  write_whole(scratch_ / "token", "secret");
  RunningCollector collector{collected_, {"--token-file", scratch_ / "token"}};
  write_batches(2);
  ASSERT_EQ(upload(collector.url(), {{"SIDEBAND_HEADERS", "Authorization=Bearer secret"}}).status,
            0);
  const auto get = [&](const char* path, const char* token) {
    return run({{"curl", "-s", "--oauth2-bearer", token, collector.url() + path}}).out;
  };
  EXPECT_THAT(get("/agents", "wrong"), HasSubstr("missing or wrong"));
  const Json agents = Json::parse(get("/agents", "secret"));
  ASSERT_EQ(agents.size(), 1U);
  EXPECT_EQ(agents[0]["service"], "fake");
  EXPECT_EQ(agents[0]["batches"], 2);
  EXPECT_THAT(agents[0]["last_heard"].get<std::string>(), MatchesRegex("20.*T.*Z"));
  write_whole(scratch_ / "metrics", get("/metrics", "secret"));
  EXPECT_THAT(read_whole(scratch_ / "metrics"),
              HasSubstr("\nsideband_collector_batches_stored_total 2\n"));
  EXPECT_EQ(run({{"sh", "-c", "promtool check metrics <" + scratch_ / "metrics"}}).status, 0);
}

TEST_F(Collect, QuietestConnectionMakesRoomForANewOne) {
  RunningCollector collector{collected_};
  std::list<RawClient> idle;
  for (int count = 0; count < 900; ++count) {
    ASSERT_THAT(idle.emplace_back(collector, "HEAD /health HTTP/1.1\r\n\r\n").receive("\r\n\r\n"),
                StartsWith("HTTP/1.1 200"));
  }
  EXPECT_EQ(post(collector.url(), recent().frame()), "stored\n200");
  EXPECT_TRUE(idle.front().is_closed());
  EXPECT_FALSE(idle.back().is_closed());

  const Instant start = now();
  EXPECT_EQ(collector.stop(SIGTERM).status, 0);
  EXPECT_LT(now() - start, std::chrono::seconds{5});
}

TEST_F(Collect, BusyConnectionsTakeTurnsWithANewOne) {
  RunningCollector collector{collected_};
  const std::string request = "HEAD /health HTTP/1.1\r\n\r\n";
  std::list<RawClient> busy;
  for (int count = 0; count < 900; ++count) busy.emplace_back(collector, request);
  const RawClient waiting{collector, request};
  const auto one_is_sent_away = [&] {
    for (const RawClient& client : busy) {
      if (client.receive("\r\n\r\n").find("Connection: close") != std::string::npos) return true;
      client.send(request);
    }
    return false;
  };
  EXPECT_TRUE(eventually(one_is_sent_away));
  EXPECT_THAT(waiting.receive("\r\n\r\n"), StartsWith("HTTP/1.1 200"));
}

TEST_F(Collect, TakesSeveralRequestsOnAConnectionButNoneFromARefusedBody) {
  RunningCollector collector{collected_};
  const std::string frame = recent().frame();
  const RawClient client{collector, upload_head(frame.size(), "Expect: 100-continue\r\n")};
  EXPECT_EQ(client.receive("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  const std::string hidden = "GET /health HTTP/1.1\r\n\r\n";
  client.send(concat(frame, upload_head(frame.size()), frame,
                     upload_head(hidden.size(), "Content-Encoding: gzip\r\n"), hidden));
  EXPECT_THAT(client.receive(),
              AllOf(ContainsRegex("stored\nHTTP.*stored before\nHTTP/1.1 415"),
                    HasSubstr("Connection: close"), EndsWith("no further encoding\n")));
}

TEST_F(Collect, RequiresItsTokenAndAClientCertificate) {
  write_batches(2);
  write_whole(scratch_ / "token", "\xEF\xBB\xBFs3cret\r\n");
  RunningCollector collector{
      collected_,
      {"--token-file", scratch_ / "token", "--tls-cert", certificate("good.crt"), "--tls-key",
       certificate("good.key"), "--tls-client-ca", certificate("ca.pem")}};
  Variables settings{{"SIDEBAND_TLS_CA", certificate("ca.pem")},
                     {"SIDEBAND_HEADERS", "Authorization=Bearer s3cret"}};
  EXPECT_THAT(upload(collector.url(), settings).err, HasSubstr("certificate required"));
  settings["SIDEBAND_TLS_CERT"] = certificate("client.pem");
  for (const char* const wrong : {"", "Authorization=Bearer s3cre", "Authorization=Basic s3cret"}) {
    Variables changed = settings;
    changed["SIDEBAND_HEADERS"] = wrong;
    EXPECT_THAT(upload(collector.url(), changed).err, HasSubstr("status 401"));
  }
  EXPECT_THAT(batches_below(collected_), IsEmpty());
  EXPECT_EQ(upload(collector.url(), settings).status, 0);
  EXPECT_THAT(batches_below(collected_), SizeIs(2));
}

TEST_F(Collect, WrongSetUpIsNamed) {
  RunningCollector collector{collected_};
  EXPECT_THAT(collector.url(), StartsWith("http://127.0.0.1:"));
  const auto refusal = [](std::vector<std::string> options) {
    options.insert(options.begin(), "collect");
    const Outcome outcome = run_tool(options);
    return concat(std::to_string(outcome.status), " ", outcome.err);
  };
  EXPECT_THAT(refusal({"-o", collected_, "--listen", "0"}),
              StartsWith("1 sideband: another collector"));
  EXPECT_THAT(refusal({"-o", out_, "--listen", collector.url().substr(7)}),
              HasSubstr("already in use"));
  EXPECT_THAT(refusal({"-o", out_, "--listen", "localhost"}), StartsWith("2 sideband: --listen"));
  EXPECT_THAT(refusal({"-o", out_, "--listen", "0", "--token-file", ""}),
              StartsWith("2 sideband: --token-file"));
  write_whole(scratch_ / "token", "\n");
  EXPECT_THAT(refusal({"-o", out_, "--listen", "0", "--token-file", scratch_ / "token"}),
              HasSubstr("the token alone"));
}

TEST_F(Collect, UploadReportsDamageStrangersAndAnAbsentServer) {
  RunningCollector collector{collected_};
  write_whole(input_, recent(0).frame() + recent(1).frame().substr(0, 40) + recent(2).frame() +
                          recent(2).frame());
  Outcome outcome = upload(collector.url());
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("torn or damaged"), HasSubstr("uploaded 2 batches")));
  EXPECT_THAT(upload(collector.url(), {}, {"--protocol", "pyroscope"}).err,
              HasSubstr("check SIDEBAND_PROTOCOL"));
  write_whole(scratch_ / "notes.txt", "hello");
  outcome = upload(collector.url(), {}, {scratch_ / "notes.txt"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("is not a Sideband recording"));
  collector.stop(SIGTERM);
  EXPECT_THAT(upload(collector.url(), {}, {"--retry-for", "0"}).err,
              HasSubstr("Connection refused); stopped after 0 batches"));
  EXPECT_EQ(run_tool({"upload", input_}).status, 2);
}

}  // namespace
}  // namespace sideband::test
