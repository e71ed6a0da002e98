#pragma once

#include <arpa/inet.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/config/values.hpp"

namespace sideband::detail {

enum class Port : std::uint16_t {};

/// A `%` that no two hexadecimal digits follow stands for itself.
inline std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const auto byte = text.size() >= 3 && text.front() == '%'
                          ? parse_unsigned(text.substr(1, 2), 16)
                          : std::nullopt;
    decoded += byte ? static_cast<char>(*byte) : text.front();
    text.remove_prefix(byte ? 3 : 1);
  }
  return decoded;
}

/// The 4 or 16 bytes of a numeric address; empty for anything else.
inline std::string address_bytes(const std::string& host) {
  std::string bytes(16, '\0');
  if (::inet_pton(AF_INET6, host.c_str(), bytes.data()) == 1) return bytes;
  return ::inet_pton(AF_INET, host.c_str(), bytes.data()) == 1 ? bytes.substr(0, 4) : "";
}

/// Whether `network`, such as `10.0.0.0/8` or a lone address, contains the IP address `host`.
inline bool in_network(const std::string& host, std::string_view network) {
  const std::string address = address_bytes(host);
  const std::string base = address_bytes(std::string{take_until(network, '/')});
  const auto bits = network.empty() ? address.size() * 8 : parse_unsigned(network);
  if (address.empty() || base.size() != address.size() || !bits || *bits > base.size() * 8)
    return false;
  for (std::size_t bit = 0; bit < *bits; ++bit) {
    const auto differing = static_cast<unsigned>(address[bit / 8] ^ base[bit / 8]);
    if ((differing & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

/// Text that was meant as a URL, without the parts that could be secrets.
inline std::string redacted_url(std::string_view text) {
  std::string start;
  if (const std::size_t at = text.rfind('@'); at != std::string_view::npos) {
    const std::size_t slashes = text.substr(0, at).find("://");
    if (text.substr(0, at).find('?') != std::string_view::npos) return "***";
    start = concat(slashes == std::string_view::npos ? "" : text.substr(0, slashes + 3), "***");
    text.remove_prefix(at);
  }
  const std::string_view plain = take_until(text, '?');
  return concat(start, plain, text.empty() ? "" : "?***");
}

struct Url {
  static constexpr std::size_t kMaxLength = 2048;

  bool secure = false;
  std::string credentials;  ///< `user:password`, decoded; may be empty.
  std::string host;         ///< In lowercase, without brackets.
  Port port{};
  std::string path;   ///< As it was written; may be empty.
  std::string query;  ///< With its `?`; may be empty.

  static std::optional<Url> parse(std::string_view text) {
    const auto unsafe = [](char letter) { return letter <= ' ' || letter > '~' || letter == '#'; };
    if (text.size() > kMaxLength || std::any_of(text.begin(), text.end(), unsafe))
      return std::nullopt;
    const std::string scheme = lowercase(take_until(text, ':'));
    if (!is_one_of(scheme, "http https") || !text.starts_with("//")) return std::nullopt;
    text.remove_prefix(2);
    std::string_view authority = text.substr(0, text.find_first_of("/?"));
    text.remove_prefix(authority.size());
    // An `@` after the first slash means a password with a slash in it. Its rest would be logged as
    // the path.
    if (text.find('@') != std::string_view::npos) return std::nullopt;

    Url url;
    url.secure = scheme == "https";
    url.path = text.substr(0, text.find('?'));
    url.query = text.substr(url.path.size());
    if (const std::size_t at = authority.rfind('@'); at != std::string_view::npos) {
      url.credentials = percent_decoded(authority.substr(0, at));
      if (url.credentials.find(':') == std::string::npos) url.credentials += ':';
      authority.remove_prefix(at + 1);
    }
    if (!url.read_host(authority)) return std::nullopt;
    return url;
  }

  [[nodiscard]] std::string host_and_port() const {
    return concat(bracketed_host(), ":", std::to_string(static_cast<unsigned>(port)));
  }

  /// As a `Host` header has it.
  [[nodiscard]] std::string authority() const {
    return port == default_port() ? bracketed_host() : host_and_port();
  }

  /// Without credentials and query, so that it may be logged and stored.
  [[nodiscard]] std::string shown() const {
    return concat(secure ? "https://" : "http://", authority(), path);
  }

 private:
  [[nodiscard]] Port default_port() const noexcept { return secure ? Port{443} : Port{80}; }

  [[nodiscard]] std::string bracketed_host() const {
    return host.find(':') == std::string::npos ? host : concat("[", host, "]");
  }

  bool read_host(std::string_view text) {
    if (text.starts_with('[')) {
      if (text.find(']') == std::string_view::npos) return false;
      host = lowercase(take_until(text, ']').substr(1));
      if (address_bytes(host).size() != 16) return false;
    } else {
      host = lowercase(text.substr(0, text.find(':')));
      text.remove_prefix(host.size());
      if (host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") != std::string::npos) {
        return false;
      }
    }
    port = default_port();
    if (text.empty()) return !host.empty();
    const std::uint64_t number = parse_unsigned(text.substr(1)).value_or(0);
    port = static_cast<Port>(number);
    return !host.empty() && text.front() == ':' && number >= 1 && number <= UINT16_MAX;
  }
};

}  // namespace sideband::detail
