#include "sideband/detail/http/message.hpp"

#include <random>

#include "support/testing.hpp"

namespace sideband::test {
namespace {

constexpr std::string_view kUploadHead =
    "POST /v1/batches?a=b HTTP/1.1\r\nHost: x\r\ncontent-LENGTH:  12 \r\nEmpty:\r\n\r\n";

TEST(HttpRequests, HaveTheirLineAndHeaders) {
  const auto request = HttpRequest::parse(kUploadHead);
  ASSERT_TRUE(request);
  EXPECT_EQ(request->method, "POST");
  EXPECT_EQ(request->path, "/v1/batches");
  EXPECT_THAT(request->headers,
              ElementsAre(Pair("content-length", "12"), Pair("empty", ""), Pair("host", "x")));
  EXPECT_EQ(request->content_length(), 12U);
  EXPECT_TRUE(request->keep_alive);
  EXPECT_FALSE(HttpRequest::parse("GET / HTTP/1.0\r\n\r\n").value().keep_alive);
  EXPECT_FALSE(
      HttpRequest::parse("GET / HTTP/1.1\r\nConnection: Close\r\n\r\n").value().keep_alive);
}

TEST(HttpRequests, MalformedOnesAreRefused) {
  for (const char* head :
       {"", "\r\n\r\n", "GET /\r\n\r\n", "GET  / HTTP/1.1\r\n\r\n", "GET / HTTP/2.0\r\n\r\n",
        "GET / HTTP/1.1\n\n", "GET / HTTP/1.1\r\nA: b\r\n", "GET / HTTP/1.1\r\nA\r\n\r\n",
        "GET / HTTP/1.1\r\nA : b\r\n\r\n", "GET / HTTP/1.1\r\n: b\r\n\r\n",
        "GET / HTTP/1.1\r\nA: b\r\n c: d\r\n\r\n", "GET / HTTP/1.1\r\nA: b\nC: d\r\n\r\n"}) {
    EXPECT_FALSE(HttpRequest::parse(head)) << head;
  }
}

TEST(HttpRequests, AmbiguousBodyHasNoLength) {
  for (const char* headers : {"Content-Length: 1\r\nContent-Length: 2", "Content-Length: -1",
                              "Content-Length: 99999999999999999999",
                              "Content-Length: 0\r\nTransfer-Encoding: chunked"}) {
    const auto request = HttpRequest::parse(concat("POST / HTTP/1.1\r\n", headers, "\r\n\r\n"));
    ASSERT_TRUE(request) << headers;
    EXPECT_EQ(request->content_length(), std::nullopt) << headers;
    EXPECT_TRUE(request->has_body()) << headers;
  }
}

TEST(HttpRequests, DamagedOnesNeverYieldLineBreaks) {
  std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string head{kUploadHead};
    for (int change = 0; change < 2; ++change)
      head[random() % head.size()] = "\r\n\0 :?a\xFF"[random() % 8];
    const auto request = HttpRequest::parse(head);
    if (!request) continue;
    ++accepted;
    std::string text = request->method + request->path;
    for (const auto& [name, value] : request->headers) text += concat(name, value);
    EXPECT_EQ(text.find_first_of("\r\n\0", 0, 3), std::string::npos) << head;
  }
  EXPECT_THAT(accepted, AllOf(Gt(100), Lt(4900)));
}

}  // namespace
}  // namespace sideband::test
