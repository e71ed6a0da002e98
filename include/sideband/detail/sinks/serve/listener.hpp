#pragma once

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/http/socket_address.hpp"
#include "sideband/detail/os/descriptor.hpp"

namespace sideband::detail {

/// Who has connected.
struct Peer {
  bool is_on_unix_socket = false;
  bool is_own_user = false;  ///< Or root. It is known only on a Unix socket.
};

/// A listening socket that does not block. It removes its file.
class Listener {
 public:
  static Result<std::unique_ptr<Listener>> open(ListenAddress address) {
    const std::string what = concat("cannot listen on ", address.shown());
    const auto place = SocketAddress::of(address);
    if (!place) return place.error();
    if (!may_call(SYS_bind, SYS_listen, SYS_accept4)) return system_error(what, errno);
    auto socket = open_socket(*place, what);
    if (!socket) return socket.error();
    const int fd = socket->get();
    const int on = 1;
    const int off = 0;
    ::setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    ::setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (!address.path.empty()) {
      remove_if_abandoned(address.path, *place);
      ::fchmod(fd, 0660);  // The file gets this mode, less the umask.
    }
    if (::bind(fd, place->get(), place->size) != 0 || ::listen(fd, 128) != 0)
      return system_error(what, errno);
    sockaddr_in6 bound{};  // An IPv4 address has its port at the same offset.
    socklen_t size = sizeof bound;
    if (address.path.empty() && ::getsockname(fd, reinterpret_cast<sockaddr*>(&bound), &size) == 0)
      address.port = static_cast<Port>(ntohs(bound.sin6_port));
    return std::unique_ptr<Listener>{new Listener{std::move(*socket), std::move(address)}};
  }

  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() {
    if (file_ && file_ == socket_file(address_.path)) ::unlink(address_.path.c_str());
  }

  [[nodiscard]] int fd() const noexcept { return socket_.get(); }
  [[nodiscard]] const ListenAddress& address() const noexcept { return address_; }

  [[nodiscard]] Result<Descriptor> accept() const {
    return Descriptor::adopt(::accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK),
                             "accept");
  }

  [[nodiscard]] Peer peer_of(const Descriptor& connection) const noexcept {
    if (address_.path.empty()) return {};
    ucred peer{};
    socklen_t size = sizeof peer;
    return {true, ::getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                      (peer.uid == ::geteuid() || peer.uid == 0)};
  }

 private:
  Listener(Descriptor socket, ListenAddress address)
      : socket_{std::move(socket)},
        address_{std::move(address)},
        file_{socket_file(address_.path)} {}

  static Result<Descriptor> open_socket(const SocketAddress& place, std::string_view what) {
    return Descriptor::adopt(
        ::socket(place.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), what);
  }

  static std::optional<FileIdentity> socket_file(const std::string& path) noexcept {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0 || !S_ISSOCK(status.st_mode)) return std::nullopt;
    return FileIdentity{status.st_dev, status.st_ino};
  }

  /// A service that was killed has left its file.
  static void remove_if_abandoned(const std::string& path, const SocketAddress& place) {
    const auto probe = socket_file(path) ? open_socket(place, "socket") : Error{};
    if (probe && ::connect(probe->get(), place.get(), place.size) != 0 && errno == ECONNREFUSED)
      ::unlink(path.c_str());
  }

  Descriptor socket_;
  ListenAddress address_;
  std::optional<FileIdentity> file_;
};

}  // namespace sideband::detail
