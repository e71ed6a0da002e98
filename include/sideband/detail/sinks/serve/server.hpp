#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/poller.hpp"
#include "sideband/detail/sinks/serve/access.hpp"

namespace sideband::detail {

inline constexpr std::size_t kMaxConnections = 32;

/// Called whenever the server wakes, until it returns a response. It lowers `wake_at` to when it
/// must be called next.
using Answer = std::function<std::optional<HttpResponse>(Instant& wake_at)>;

inline Answer at_once(HttpResponse response) {
  return [ready = std::move(response)](Instant& /*wake_at*/) mutable { return std::move(ready); };
}

/// Serves one request on each connection, and never waits for a client. For one thread.
class Server {
 public:
  using Handler = std::function<Answer(const HttpRequest&, const Peer&)>;

  explicit Server(Handler handler) : handler_{std::move(handler)} {}

  /// Sends the responses that have become ready.
  void answer(Instant& wake_at) {
    for (Connection& connection : connections_) {
      if (!connection.answer) continue;
      if (const auto response = connection.answer(wake_at)) respond(connection, *response);
    }
    connections_.remove_if([](const Connection& at) { return !at.answer && now() >= at.deadline; });
    for (const Connection& connection : connections_) {
      if (!connection.answer) wake_at = std::min(wake_at, connection.deadline);
    }
  }

  /// Sleeps until a client or `wakeup` needs it, at most until `wake_at`, and serves the clients.
  void wait(const Listener* listener, const Wakeup& wakeup, Instant wake_at) {
    const bool accepts = listener != nullptr && now() >= accept_at_;
    if (listener != nullptr && !accepts) wake_at = std::min(wake_at, accept_at_);
    std::vector<pollfd> watched{{wakeup.fd(), POLLIN, 0},
                                {accepts ? listener->fd() : -1, POLLIN, 0}};
    for (const Connection& at : connections_)
      watched.push_back(
          {at.socket.get(), static_cast<short>(at.unsent.empty() ? POLLIN : POLLOUT), 0});
    wait_for_any(watched, std::min<Nanos>(wake_at - now(), std::chrono::minutes{1}));
    if (watched[0].revents != 0) wakeup.clear();
    std::size_t index = 2;
    connections_.remove_if([&](Connection& at) {
      return watched[index++].revents != 0 && !(at.unsent.empty() ? receive(at) : send(at));
    });
    if (accepts && watched[1].revents != 0) accept(*listener);
  }

 private:
  static constexpr std::size_t kMaxWaiting = kMaxConnections / 2;
  static constexpr Nanos kRequestTimeout = std::chrono::seconds{5};
  static constexpr Nanos kResponseTimeout = std::chrono::seconds{20};
  /// So that no client can keep the thread busy.
  static constexpr Nanos kAcceptInterval = std::chrono::milliseconds{2};

  struct Connection {
    Descriptor socket;
    Peer peer;
    Instant deadline = now() + kRequestTimeout;  ///< Unless it waits for its answer.
    std::size_t received = 0;
    std::string head = {};
    bool has_request = false;
    bool wants_body = true;
    Answer answer = {};
    std::string response = {};
    std::string_view unsent = {};
  };

  /// When all places are taken, the client whose time ends first gives way.
  void accept(const Listener& listener) {
    auto socket = listener.accept();
    accept_at_ = now() + (socket ? kAcceptInterval : std::chrono::milliseconds{100});
    if (!socket) return;
    if (connections_.size() >= kMaxConnections) {
      connections_.erase(std::min_element(connections_.begin(), connections_.end(),
                                          [](const Connection& left, const Connection& right) {
                                            return left.deadline < right.deadline;
                                          }));
    }
    const Peer peer = listener.peer_of(*socket);
    connections_.push_back({std::move(*socket), peer});
  }

  /// False if the connection is over. What follows a request is read, since closing a socket with
  /// unread input would lose the response.
  bool receive(Connection& connection) {
    std::array<char, 4096> buffer{};
    const ssize_t got = ::recv(connection.socket.get(), buffer.data(), buffer.size(), 0);
    if (got <= 0) return got < 0 && (errno == EAGAIN || errno == EINTR);
    connection.received += static_cast<std::size_t>(got);
    if (connection.has_request) return connection.received <= 8 * kMaxRequestHeadSize;
    std::string& head = connection.head.append(buffer.data(), static_cast<std::size_t>(got));
    const std::size_t end = std::min(head.find("\n\r\n"), head.find("\n\n"));
    if (end == std::string::npos && head.size() <= kMaxRequestHeadSize) return true;
    connection.has_request = true;
    const auto request = end < kMaxRequestHeadSize ? HttpRequest::parse(head) : std::nullopt;
    if (request) {
      begin_answer(connection, *request);
    } else {
      respond(
          connection,
          error_response(400, "the request is malformed, or its headers are longer than 8 KiB"));
    }
    return true;
  }

  void begin_answer(Connection& connection, const HttpRequest& request) {
    const auto waiting = std::count_if(connections_.begin(), connections_.end(),
                                       [](const Connection& at) { return at.answer != nullptr; });
    connection.wants_body = request.method != "HEAD";
    connection.deadline = Instant::max();
    connection.answer = handler_(request, connection.peer);
    Instant unused = Instant::max();
    if (const auto response = connection.answer(unused)) return respond(connection, *response);
    if (static_cast<std::size_t>(waiting) >= kMaxWaiting)
      respond(connection, error_response(429, "16 requests are waiting already"));
  }

  static void respond(Connection& connection, HttpResponse response) {
    response.headers.insert({{"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}});
    connection.answer = nullptr;
    connection.response = response.head(/*keep_alive=*/false);
    if (connection.wants_body) connection.response += response.body;
    connection.unsent = connection.response;
    connection.deadline = now() + kResponseTimeout;
  }

  /// False if the connection is over.
  static bool send(Connection& connection) {
    const int fd = connection.socket.get();
    const ssize_t sent =
        ::send(fd, connection.unsent.data(), connection.unsent.size(), MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN || errno == EINTR;
    connection.unsent.remove_prefix(static_cast<std::size_t>(sent));
    if (!connection.unsent.empty()) return true;
    connection.response = {};
    connection.deadline = now() + std::chrono::seconds{1};
    return ::shutdown(fd, SHUT_WR) == 0;
  }

  Handler handler_;
  std::list<Connection> connections_;
  Instant accept_at_;
};

}  // namespace sideband::detail
