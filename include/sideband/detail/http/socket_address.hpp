#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <cstring>

#include "sideband/detail/config/listen_address.hpp"
#include "sideband/detail/os/bytes.hpp"

namespace sideband::detail {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  /// `bytes` are the 4 or 16 of a numeric address.
  static SocketAddress of(Bytes bytes, Port port) noexcept {
    const auto store = [](const auto& specific) {
      SocketAddress address{{}, sizeof specific};
      std::memcpy(&address.storage, &specific, sizeof specific);
      return address;
    };
    const std::uint16_t number = htons(raw(port));
    if (bytes.size() == 4) return store(sockaddr_in{AF_INET, number, load<in_addr>(bytes), {}});
    return store(sockaddr_in6{AF_INET6, number, 0, load<in6_addr>(bytes), 0});
  }

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage);
  }

  /// `address` has a path or a numeric host.
  static Result<SocketAddress> of(const ListenAddress& address) {
    if (address.path.empty()) return of(address_bytes(address.numeric_host()), address.port);
    sockaddr_un local{AF_UNIX, {}};
    if (address.path.size() >= sizeof local.sun_path)
      return Error{concat(address.path, ": a socket's path may have at most 107 bytes"),
                   ENAMETOOLONG};
    address.path.copy(local.sun_path, address.path.size());
    SocketAddress found{{}, sizeof local};
    std::memcpy(&found.storage, &local, sizeof local);
    return found;
  }
};

}  // namespace sideband::detail
