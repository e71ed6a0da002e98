#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/http/reply.hpp"
#include "sideband/detail/http/route.hpp"
#include "sideband/detail/http/socket.hpp"
#include "sideband/detail/http/tls.hpp"

namespace sideband::detail {

/// Posts to one URL, over a connection that it keeps. It follows no redirect. For one thread.
class HttpClient {
 public:
  HttpClient(Route route, Resolver& resolver, IoBackend& io, const CancellableWait& patience)
      : route_{std::move(route)},
        resolver_{&resolver},
        io_{&io},
        patience_{&patience},
        tls_{route_.tls} {}

  /// Reads the certificates, which otherwise happens at the first request.
  Result<void> prepare() { return route_.server.secure ? tls_.refresh() : Result<void>{}; }

  /// The headers have been checked. Any status is a success here.
  Result<Reply> post(const Headers& headers, Bytes body) {
    if (link_ && !link_->socket.quiet()) link_.reset();
    for (bool reused = link_.has_value();; reused = false) {
      connected_ = false;
      if (const auto opened = reused ? Result<void>{} : open(); !opened) return opened.error();
      connected_ = true;
      ReplyParser parser;
      const Result<void> outcome = exchange(head_for(headers, body.size()), body, parser);
      if (parser.answered()) {
        Reply reply = std::move(parser).take();
        if (!outcome || !reply.reusable) link_.reset();
        return reply;
      }
      link_.reset();
      // The server may have closed an idle connection just as we used it.
      if (!reused || parser.started() || outcome.error().code == ETIMEDOUT) return outcome.error();
    }
  }

  /// Whether the last `post` got as far as sending.
  [[nodiscard]] bool connected() const noexcept { return connected_; }

 private:
  struct Link {
    Socket socket;
    std::optional<TlsSession> tls = {};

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
    const bool relayed = route_.proxy && !server.secure;
    std::string head =
        concat("POST ", relayed ? concat("http://", server.authority()) : "",
               server.path.empty() ? "/" : server.path, server.query, " HTTP/1.1\r\n");
    if (find_header(headers, "host").empty()) head += concat("Host: ", server.authority(), "\r\n");
    if (find_header(headers, "user-agent").empty())
      head += concat("User-Agent: sideband/", kVersion, "\r\n");
    if (relayed) head += proxy_authorization();
    for (const auto& [name, value] : headers) head += concat(name, ": ", value, "\r\n");
    return concat(head, "Content-Length: ", std::to_string(length), "\r\n\r\n");
  }

  Result<void> exchange(const std::string& head, Bytes body, ReplyParser& parser) {
    // A large body gets more time, at 64 KiB a second.
    const Instant limit =
        deadline() + std::chrono::seconds{static_cast<std::int64_t>(body.size() >> 16U)};
    const Bytes start = body.substr(0, 32768);
    Result<void> sent = link_->send(concat(head, start), limit);
    if (sent) sent = link_->send(body.substr(start.size()), limit);
    if (sent) return link_->receive(parser, deadline());
    // A server that refuses a request may say so, and stop reading it.
    const Result<void> heard = link_->receive(parser, now() + std::chrono::milliseconds{100});
    return heard.error().code == EPROTO ? heard : sent;
  }

  Result<Socket> connect() {
    const auto addresses = resolver_->resolve(*patience_, deadline());
    if (!addresses) return addresses.error();
    Error failure{"the name has no address", EHOSTUNREACH};
    const Nanos share = route_.timeout / std::clamp(static_cast<int>(addresses->size()), 1, 3);
    for (const SocketAddress& address : *addresses) {
      auto socket = Socket::connect(address, *io_, *patience_, now() + share);
      if (socket) return socket;
      // That IPv6 is not set up says less than what another address answered.
      if (failure.code != ECONNREFUSED) failure = socket.error();
    }
    return failure;
  }

  Result<void> open_tunnel(Link& link) const {
    const std::string target = route_.server.host_and_port();
    ReplyParser parser{ReplyParser::To::tunnel};
    Result<void> outcome = link.send(concat("CONNECT ", target, " HTTP/1.1\r\nHost: ", target,
                                            "\r\n", proxy_authorization(), "\r\n"),
                                     deadline());
    if (outcome) outcome = link.receive(parser, deadline());
    if (!outcome) return outcome;
    const Reply reply = std::move(parser).take();
    if (reply.successful()) return {};
    return Error{concat("the proxy answered ", std::to_string(reply.status)), ECONNREFUSED};
  }

  Result<void> open() {
    auto socket = connect();
    if (!socket) return socket.error();
    Link link{std::move(*socket)};
    if (route_.server.secure) {
      if (auto tunnel = route_.proxy ? open_tunnel(link) : Result<void>{}; !tunnel) return tunnel;
      auto session = tls_.open(route_.server.host);
      if (!session) return session.error();
      if (auto agreed = session->handshake(link.socket, deadline()); !agreed) return agreed;
      link.tls = std::move(*session);
    }
    link_ = std::move(link);
    return {};
  }

  Route route_;
  Resolver* resolver_;
  IoBackend* io_;
  const CancellableWait* patience_;
  TlsContext tls_;
  std::optional<Link> link_;
  bool connected_ = false;
};

}  // namespace sideband::detail
