#include "collector/http_server.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <exception>
#include <memory>

namespace sideband::tool {

namespace {

constexpr std::size_t kMaxConnections = 900;  // Under the usual limit of 1024 descriptors.
/// A client that has been silent for less than this is never dropped to make room.
constexpr std::chrono::seconds kMinSilence{1};

void set_socket_option(int fd, int level, int name, int value) {
  ::setsockopt(fd, level, name, &value, sizeof value);
}

Result<Descriptor> listen_on(const addrinfo& address, const std::string& what) {
  auto socket = Descriptor::adopt(
      ::socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), what);
  if (!socket) return socket;
  const int fd = socket->get();
  set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);  // Accepted sockets inherit it.
  if (address.ai_family == AF_INET6) set_socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (::bind(fd, address.ai_addr, address.ai_addrlen) != 0 || ::listen(fd, SOMAXCONN) != 0)
    return system_error(what, errno);
  return socket;
}

}  // namespace

Result<HttpServer> HttpServer::listen(const std::string& host, Port port, ServerTlsContext tls) {
  const std::string service = std::to_string(raw(port));
  const std::string what = concat("cannot listen on ", host, " port ", service);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(host.c_str(), service.c_str(), &hints, &found); code != 0)
    return Error{concat(what, ": ", ::gai_strerror(code))};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses{found, &::freeaddrinfo};
  Error failure;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    auto socket = listen_on(*address, what);
    if (socket) return HttpServer{std::move(*socket), std::move(tls)};
    failure = socket.error();
  }
  return failure;
}

Port HttpServer::port() const {
  sockaddr_in6 address{};  // An IPv4 address has its port at the same offset.
  socklen_t size = sizeof address;
  ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return static_cast<Port>(ntohs(address.sin6_port));
}

void HttpServer::run(const HttpHandler& handler, const StopSignals& signals) {
  constexpr int kPollMillis = 100;  // How often signals and finished clients are looked for.
  pollfd watched{socket_.get(), POLLIN, 0};
  std::atomic<bool> crowded{false};
  for (Nanos pause{}; !signals.wait(pause);) {
    const bool pending = ::poll(&watched, 1, kPollMillis) > 0;
    clients_.remove_if([](const Client& client) { return client.done.load(); });
    const bool full = pending && !accept_client(handler, crowded);
    crowded = full;
    // The new client waits in the kernel's queue until there is room.
    if (full) drop_quietest_client();
    pause = std::chrono::milliseconds{full ? 1 : 0};
  }
  socket_ = {};
  for (Client& client : clients_) client.connection.interrupt();
  clients_.clear();
}

bool HttpServer::accept_client(const HttpHandler& handler, const std::atomic<bool>& crowded) {
  if (clients_.size() >= kMaxConnections) return false;
  auto socket = Descriptor::adopt(
      ::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK), "accept");
  if (!socket) return socket.error().code == EAGAIN || socket.error().code == ECONNABORTED;
  try {
    std::list<Client> added;
    Client& client = added.emplace_back(std::move(*socket), tls_.get());
    client.thread = std::jthread{[&client, &handler, &crowded] {
      try {
        serve_connection(client.connection, handler, crowded);
      } catch (const std::exception&) {
        // Memory ran out. The client sees its connection close, and tries again.
      }
      client.done = true;
    }};
    clients_.splice(clients_.end(), added);
    return true;
  } catch (const std::exception&) {
    return false;  // There is no memory or no thread for it.
  }
}

void HttpServer::drop_quietest_client() {
  Connection* quietest = nullptr;
  Instant earliest = now() - kMinSilence;
  for (Client& client : clients_) {
    if (const Instant since = client.connection.waiting_since(); since < earliest) {
      earliest = since;
      quietest = &client.connection;
    }
  }
  if (quietest != nullptr) quietest->interrupt();
}

}  // namespace sideband::tool
