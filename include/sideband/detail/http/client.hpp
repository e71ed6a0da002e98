#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/http/reply.hpp"
#include "sideband/detail/http/route.hpp"
#include "sideband/detail/http/socket.hpp"
#include "sideband/detail/http/tls_factory.hpp"

namespace sideband::detail {

/// Posts to one URL, over a connection that it keeps. It follows no redirect. For one thread.
class HttpClient {
 public:
  HttpClient(Route route, IoBackend& io, const CancellableWait& wait)
      : route_{std::move(route)}, io_{&io}, wait_{&wait} {}

  /// Reads the certificates, which otherwise happens at the first request.
  Result<void> prepare() {
    if (!route_.server.secure) return {};
    if (const auto created = create_tls_context(); !created) return created.error();
    return tls_->refresh();
  }

  /// The caller has validated `headers`. It fails only if no reply arrives, whatever its status.
  Result<Reply> post(const Headers& headers, Bytes body) {
    if (connection_ && !connection_->socket.is_idle()) connection_.reset();
    for (bool reused = connection_.has_value();; reused = false) {
      connected_ = false;
      if (const auto opened = reused ? Result<void>{} : open(); !opened) return opened.error();
      connected_ = true;
      ReplyParser parser;
      const Result<void> outcome = exchange(head_for(headers, body.size()), body, parser);
      if (parser.has_headers()) {
        Reply reply = std::move(parser).take();
        if (!outcome || !reply.reusable) connection_.reset();
        return reply;
      }
      connection_.reset();
      // The server may have closed an idle connection just as we used it.
      if (!reused || parser.started() || outcome.error().code == ETIMEDOUT) return outcome.error();
    }
  }

  /// Whether the last `post` got as far as sending.
  [[nodiscard]] bool connected() const noexcept { return connected_; }

 private:
  struct Connection {
    Socket socket;
    std::unique_ptr<TlsSession> tls = {};  ///< Null for plain http.

    Result<void> send(Bytes bytes, Instant deadline) {
      return tls ? tls->send(socket, bytes, deadline) : socket.send(bytes, deadline);
    }

    Result<void> receive(ReplyParser& parser, Instant deadline) {
      while (!parser.done()) {
        const auto bytes = tls ? tls->receive(socket, deadline) : socket.receive(deadline);
        if (!bytes) return bytes.error();
        if (bytes->empty()) return Error{"the server closed the connection", ECONNRESET};
        if (auto fed = parser.feed(*bytes); !fed) return fed;
      }
      return {};
    }
  };

  [[nodiscard]] Instant deadline() const noexcept { return now() + route_.timeout; }

  [[nodiscard]] std::string proxy_authorization() const {
    const std::string& credentials = route_.proxy->credentials;
    return credentials.empty() ? ""
                               : concat("Proxy-Authorization: Basic ", base64(credentials), "\r\n");
  }

  [[nodiscard]] std::string head_for(const Headers& headers, std::size_t length) const {
    const Url& server = route_.server;
    const bool via_proxy = route_.proxy && !server.secure;
    std::string head =
        concat("POST ", via_proxy ? concat("http://", server.authority()) : "",
               server.path.empty() ? "/" : server.path, server.query, " HTTP/1.1\r\n");
    if (find_header(headers, "host").empty()) head += concat("Host: ", server.authority(), "\r\n");
    if (find_header(headers, "user-agent").empty())
      head += concat("User-Agent: sideband/", kVersion, "\r\n");
    if (via_proxy) head += proxy_authorization();
    for (const auto& [name, value] : headers) head += concat(name, ": ", value, "\r\n");
    return concat(head, "Content-Length: ", std::to_string(length), "\r\n\r\n");
  }

  Result<void> exchange(const std::string& head, Bytes body, ReplyParser& parser) {
    // A large body gets more time, at 64 KiB a second.
    const Instant limit =
        deadline() + std::chrono::seconds{static_cast<std::int64_t>(body.size() >> 16U)};
    const Bytes start = body.substr(0, 32768);
    Result<void> sent = connection_->send(concat(head, start), limit);
    if (sent) sent = connection_->send(body.substr(start.size()), limit);
    if (sent) return connection_->receive(parser, deadline());
    // A server that refuses a request may say so, and stop reading it.
    const Result<void> received =
        connection_->receive(parser, now() + std::chrono::milliseconds{100});
    return received.error().code == EPROTO ? received : sent;
  }

  Result<Socket> connect() {
    const auto addresses = resolver_.resolve(route_.first_hop(), *wait_, deadline());
    if (!addresses) return addresses.error();
    Error failure{"the name has no address", EHOSTUNREACH};
    const Nanos time_each = route_.timeout / std::clamp(static_cast<int>(addresses->size()), 1, 3);
    for (const SocketAddress& address : *addresses) {
      auto socket = Socket::connect(address, *io_, *wait_, now() + time_each);
      if (socket) return socket;
      // A refused connection tells the user more than another address being unreachable, which
      // often means only that IPv6 is not set up.
      if (failure.code != ECONNREFUSED) failure = socket.error();
    }
    return failure;
  }

  Result<void> open_tunnel(Connection& connection) const {
    const std::string target = route_.server.host_and_port();
    ReplyParser parser{ReplyParser::Method::connect};
    Result<void> outcome = connection.send(concat("CONNECT ", target, " HTTP/1.1\r\nHost: ", target,
                                                  "\r\n", proxy_authorization(), "\r\n"),
                                           deadline());
    if (outcome) outcome = connection.receive(parser, deadline());
    if (!outcome) return outcome;
    const Reply reply = std::move(parser).take();
    if (reply.successful()) return {};
    return Error{concat("the proxy answered ", std::to_string(reply.status)), ECONNREFUSED};
  }

  Result<void> create_tls_context() {
    if (tls_) return {};
    auto context = make_tls_context(route_.tls);
    if (!context) return context.error();
    tls_ = std::move(*context);
    return {};
  }

  Result<void> start_tls(Connection& connection) {
    if (const auto created = create_tls_context(); !created) return created.error();
    auto session = tls_->open(route_.server.host);
    if (!session) return session.error();
    connection.tls = std::move(*session);
    return connection.tls->handshake(connection.socket, deadline());
  }

  Result<void> open() {
    auto socket = connect();
    if (!socket) return socket.error();
    Connection connection{std::move(*socket)};
    if (route_.server.secure) {
      if (auto tunnel = route_.proxy ? open_tunnel(connection) : Result<void>{}; !tunnel)
        return tunnel;
      if (auto started = start_tls(connection); !started) return started;
    }
    connection_ = std::move(connection);
    return {};
  }

  Route route_;
  Resolver resolver_;
  IoBackend* io_;
  const CancellableWait* wait_;
  std::unique_ptr<TlsContext> tls_;  ///< Null until https needs it.
  std::optional<Connection> connection_;
  bool connected_ = false;
};

}  // namespace sideband::detail
