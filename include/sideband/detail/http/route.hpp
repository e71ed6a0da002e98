#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/config/url.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

struct TlsFiles {
  std::string ca;  ///< Empty for the system's.
  std::string cert;
  std::string key;
};

/// How to reach a server.
struct Route {
  Url server;
  std::optional<Url> proxy = {};
  TlsFiles tls = {};
  Nanos timeout = std::chrono::seconds{10};

  [[nodiscard]] const Url& first_hop() const noexcept { return proxy ? *proxy : server; }
};

/// Whether a `NO_PROXY` list covers the server.
inline bool bypasses_proxy(const Url& server, std::string_view no_proxy) {
  std::string list = lowercase(no_proxy);
  std::replace(list.begin(), list.end(), ' ', ',');
  const std::string port = concat(":", std::to_string(static_cast<unsigned>(server.port)));
  const bool is_name = address_bytes(server.host).empty();
  for (std::string_view entry : split(list, ',')) {
    if (entry == "*" || in_network(server.host, entry)) return true;
    if (entry.ends_with(port)) entry.remove_suffix(port.size());
    if (entry.starts_with('[') && entry.ends_with(']')) entry = entry.substr(1, entry.size() - 2);
    if (entry.starts_with("*.")) entry.remove_prefix(1);
    if (entry.starts_with('.')) entry.remove_prefix(1);
    if (entry == server.host || (is_name && server.host.ends_with(concat(".", entry)))) return true;
  }
  return false;
}

}  // namespace sideband::detail
