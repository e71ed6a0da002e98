#include "collector/http_session.hpp"

#include <algorithm>
#include <chrono>
#include <string>

#include "sideband/detail/config/values.hpp"

namespace sideband::tool {

namespace {

constexpr std::chrono::seconds kIdleTimeout{30};
constexpr std::chrono::seconds kRequestTimeout{10};  ///< For the head, and again for the body.
constexpr std::chrono::seconds kResponseTimeout{5};
/// A body gets one more second for each of these.
constexpr std::uint64_t kBodyBytesPerSecond = 65536;

/// Reads up to and including the empty line, or `kMaxRequestHeadSize` bytes if that comes first.
/// Empty if the client stops before either.
std::string read_request_head(Connection& connection) {
  const Instant deadline = now() + kRequestTimeout;
  std::string head;
  // Bare line feeds are malformed, but end the head too, so that the client is told at once.
  while (head.size() < kMaxRequestHeadSize && !head.ends_with("\n\r\n") &&
         !head.ends_with("\n\n")) {
    const Bytes bytes = connection.peek(deadline).substr(0, kMaxRequestHeadSize - head.size());
    if (bytes.empty()) return {};
    const Bytes line = bytes.substr(0, std::min(bytes.find('\n'), bytes.size() - 1) + 1);
    head += line;
    connection.consume(line.size());
  }
  return head;
}

bool read_request_body(Connection& connection, const HttpRequest& request,
                       const std::function<bool(Bytes)>& take) {
  std::uint64_t left = request.content_length().value_or(0);
  const Instant deadline =
      now() + kRequestTimeout + std::chrono::seconds{left / kBodyBytesPerSecond};
  if (lowercase(request.header("expect")) == "100-continue" &&
      !connection.write("HTTP/1.1 100 Continue\r\n\r\n", now() + kResponseTimeout))
    return false;
  while (left != 0) {
    const Bytes bytes = connection.peek(deadline).substr(0, left);
    if (bytes.empty() || !take(bytes)) return false;
    connection.consume(bytes.size());
    left -= bytes.size();
  }
  return true;
}

/// Returns whether the connection can take another request.
bool serve_request(Connection& connection, const HttpHandler& handler,
                   const std::atomic<bool>& crowded) {
  const std::string head = read_request_head(connection);
  if (head.empty()) return false;
  const auto request = HttpRequest::parse(head);
  bool fully_read = request && !request->has_body();
  const BodyReader read_body = [&](const std::function<bool(Bytes)>& take) {
    fully_read = read_request_body(connection, *request, take);
    return fully_read;
  };
  const HttpResponse response =
      request
          ? handler(*request, read_body)
          : HttpResponse{400, "the request is malformed, or its headers are longer than 8 KiB\n"};
  const bool keep_alive = fully_read && request->keep_alive && !crowded;
  std::string bytes = response.head(keep_alive);
  if (!request || request->method != "HEAD") bytes += response.body;
  return connection.write(bytes, now() + kResponseTimeout) && keep_alive;
}

}  // namespace

void serve_connection(Connection& connection, const HttpHandler& handler,
                      const std::atomic<bool>& crowded) {
  while (connection.wait_for_data(now() + kIdleTimeout) &&
         serve_request(connection, handler, crowded)) {
  }
  connection.close_gracefully();
}

}  // namespace sideband::tool
