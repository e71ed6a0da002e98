#pragma once

#include <atomic>
#include <list>
#include <string>
#include <thread>
#include <utility>

#include "collector/http_session.hpp"
#include "collector/tls_context.hpp"
#include "sideband/detail/config/url.hpp"
#include "util/stop_signals.hpp"

namespace sideband::tool {

/// Accepts connections, and serves each on a thread of its own, so that a slow client delays no
/// other.
class HttpServer {
 public:
  /// Port 0 leaves the choice to the kernel. `tls` is null for plain HTTP.
  static Result<HttpServer> listen(const std::string& host, Port port, ServerTlsContext tls);

  [[nodiscard]] Port port() const;

  /// Serves until one of `signals` arrives. It then answers the requests that it has read, and
  /// returns. `handler` is called on many threads at once.
  void run(const HttpHandler& handler, const StopSignals& signals);

 private:
  struct Client {
    Client(Descriptor socket, SSL_CTX* tls) : connection{std::move(socket), tls} {}

    Connection connection;
    std::atomic<bool> done{false};
    std::jthread thread;  ///< Last, so that it is joined before the other members are destroyed.
  };

  HttpServer(Descriptor socket, ServerTlsContext tls) noexcept
      : socket_{std::move(socket)}, tls_{std::move(tls)} {}

  /// False if there is no room for another client.
  bool accept_client(const HttpHandler& handler, const std::atomic<bool>& crowded);
  void drop_quietest_client();

  Descriptor socket_;
  ServerTlsContext tls_;
  std::list<Client> clients_;
};

}  // namespace sideband::tool
