#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/config/url.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// Where a server listens: a host and a port, or a Unix socket.
struct ListenAddress {
  std::string host = {};
  Port port{};            ///< 0 leaves the choice to the kernel.
  std::string path = {};  ///< Of a Unix socket.

  /// `HOST:PORT` or `unix:PATH`. Without a host it is loopback. A pasted `http://` is ignored.
  static std::optional<ListenAddress> parse(std::string_view text) {
    if (lowercase(text).starts_with("unix:")) {
      text.remove_prefix(text.substr(5).starts_with("///") ? 7 : 5);
      if (text.empty() || text.starts_with('@') || text.find('\0') != std::string_view::npos)
        return std::nullopt;
      return ListenAddress{.path = std::string{text}};
    }
    if (lowercase(text).starts_with("http://")) text.remove_prefix(7);
    if (text.ends_with('/')) text.remove_suffix(1);
    const std::size_t colon = text.rfind(':');
    const std::string_view name = colon == std::string_view::npos ? "" : text.substr(0, colon);
    const auto number = parse_unsigned(text.substr(colon + 1));
    const auto url = Url::parse(concat("http://", name.empty() ? "127.0.0.1" : name, ":1"));
    if (!url || !url->path.empty() || !url->query.empty() || !url->credentials.empty() || !number ||
        *number > UINT16_MAX)
      return std::nullopt;
    return ListenAddress{url->host, static_cast<Port>(*number)};
  }

  /// The host, if that needs no lookup; otherwise empty.
  [[nodiscard]] std::string numeric_host() const {
    if (host == "localhost") return "127.0.0.1";
    return address_bytes(host).empty() ? "" : host;
  }

  /// Whether only this machine can reach it.
  [[nodiscard]] bool is_local() const {
    return !path.empty() || in_network(numeric_host(), "127.0.0.0/8") || in_network(host, "::1");
  }

  [[nodiscard]] std::string shown() const {
    if (!path.empty()) return concat("unix:", path);
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return concat(is_ipv6 ? "[" : "", host, is_ipv6 ? "]:" : ":",
                  std::to_string(static_cast<unsigned>(port)));
  }
};

/// Whether it can follow `Bearer` in a header.
inline bool is_bearer_token(std::string_view token) noexcept {
  return !token.empty() && std::all_of(token.begin(), token.end(), [](char letter) {
    return is_alphanumeric(letter) ||
           std::string_view{"-._~+/="}.find(letter) != std::string_view::npos;
  });
}

inline Result<std::string> read_token_file(const std::string& path) {
  const auto content = read_small_file(path, 4096);
  if (!content) return content.error();
  const std::string_view token = unquote(without_byte_order_mark(*content));
  if (is_bearer_token(token)) return std::string{token};
  return Error{concat(path, " must hold the token alone, in ASCII letters, digits and -._~+/="),
               EINVAL};
}

/// `setting` is a token, or `@FILE`.
inline Result<std::string> read_token(const std::string& setting) {
  return setting.starts_with('@')
             ? read_token_file(std::string{unquote(std::string_view{setting}.substr(1))})
             : setting;
}

}  // namespace sideband::detail
