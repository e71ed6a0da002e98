#include "sideband/detail/http/reply.hpp"
#include "sideband/detail/http/route.hpp"
#include "support/testing.hpp"

namespace sideband::test {
namespace {

/// "STATUS BODY keep" or "... close", the same however the bytes are cut.
std::string parse_reply(Bytes bytes) {
  std::vector<std::string> outcomes;
  for (const std::size_t size : {std::size_t{1}, std::size_t{7}, bytes.size()}) {
    ReplyParser parser;
    Result<void> fed;
    for (std::size_t at = 0; fed && at < bytes.size(); at += size)
      fed = parser.feed(bytes.substr(at, size));
    const Reply reply = std::move(parser).take();
    outcomes.push_back(fed ? concat(std::to_string(reply.status), " ", reply.body,
                                    reply.reusable ? " keep" : " close")
                           : "refused");
  }
  EXPECT_THAT(outcomes, Each(outcomes[0]));
  return outcomes[0];
}

TEST(Http, RepliesOfEveryFraming) {
  EXPECT_EQ(parse_reply("HTTP/1.1 200 OK\r\ncontent-LENGTH: 2\r\n\r\nhi"), "200 hi keep");
  EXPECT_EQ(parse_reply("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204\r\n\r\n"), "204  keep");
  EXPECT_EQ(parse_reply("HTTP/1.1 429 Slow\nTransfer-Encoding: "
                        "Chunked\n\n2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nT: v\r\n\r\n"),
            "429 ab0123456789 keep");
  EXPECT_EQ(parse_reply("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"),
            "200  close");
  EXPECT_EQ(parse_reply("HTTP/1.0 500 Oops\r\n\r\nuntil the end"), "500 until the end close");
  EXPECT_EQ(parse_reply("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nab"), "200 a close");
}

TEST(Http, MalformedAndEndlessRepliesAreRefused) {
  const std::string start = "HTTP/1.1 200 OK\r\n";
  std::string many_headers = start;
  while (many_headers.size() < 70'000) many_headers += "a: b\r\n";
  for (const std::string& reply :
       {std::string{"SSH"}, std::string{"HTTP/1.1 99 x\r\n"}, start + "Content-Length: -1\r\n\r\n",
        start + "Transfer-Encoding: chunked\r\n\r\nzz\r\n", start + std::string(20'000, 'x'),
        many_headers}) {
    EXPECT_EQ(parse_reply(reply), "refused") << reply.substr(0, 60);
  }
  ReplyParser endless;
  EXPECT_FALSE(endless.feed(start + "\r\n" + std::string(5U << 20U, 'x')));
  EXPECT_EQ(std::move(endless).take().body.size(), 65536U);
}

TEST(Http, RetryAfterInSecondsOrAsADate) {
  using std::chrono::seconds;
  const auto after = [](const char* value) {
    return retry_after({503, {{"Retry-After", value}, {"Date", "Thu, 29 Feb 2024 23:59:50 GMT"}}});
  };
  EXPECT_EQ(after("7"), seconds{7});
  EXPECT_EQ(after("99999999999999"), seconds{3600});
  EXPECT_EQ(after("Fri, 01 Mar 2024 00:00:20 GMT"), seconds{30});
  EXPECT_EQ(after("Sun, 06 Nov 1994 08:49:37 GMT"), seconds{0});
  for (const char* const wrong : {"", "-1", "soon", "Fri, 31 Feb 2024 00:00:20 GMT"})
    EXPECT_FALSE(after(wrong));
}

TEST(Http, Urls) {
  const auto parsed = Url::parse("HTTPS://a%2Fb:c@d@[::1]:443/x/?q=1");
  ASSERT_TRUE(parsed);
  const Url& url = *parsed;
  EXPECT_EQ(url.credentials, "a/b:c@d");
  EXPECT_EQ(url.shown(), "https://[::1]/x/");
  EXPECT_EQ(url.host_and_port(), "[::1]:443");
  for (const char* const wrong :
       {"host:4040", "ftp://host", "http://", "http://host:0", "http://host:65536", "http://::1/",
        "http://[x]", "http://host/a b", "http://host/\r\nX: y", "http://user:12/34@host"}) {
    EXPECT_FALSE(Url::parse(wrong)) << wrong;
  }
}

TEST(Http, NoProxy) {
  const auto exempt = [](const char* url, const char* list) {
    return bypasses_proxy(*Url::parse(url), list);
  };
  for (const char* const list :
       {"*", "b.test", ".b.test", "*.b.test", "x, A.B.test", "x a.b.test:81"}) {
    EXPECT_TRUE(exempt("http://a.b.test:81", list)) << list;
  }
  for (const char* const list : {"", "st", "a.b", "a.b.test:82", "."})
    EXPECT_FALSE(exempt("http://a.b.test:81", list)) << list;
  EXPECT_TRUE(exempt("http://10.1.2.3", "10.0.0.0/15"));
  EXPECT_FALSE(exempt("http://10.2.2.3", "10.0.0.0/15,2.3,10.2.2.3/99"));
  EXPECT_TRUE(exempt("http://[fd00::1]", "fd00::/8"));
  EXPECT_TRUE(exempt("http://[::1]", "[::1]:80"));
}

}  // namespace
}  // namespace sideband::test
