#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/headers.hpp"
#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/http/resolver.hpp"
#include "sideband/detail/http/tls_factory.hpp"
#include "sideband/detail/os/file.hpp"
#include "sideband/detail/sinks/upload/protocol_list.hpp"

namespace sideband::detail {

/// Where uploads go, by which protocol, and with which credentials.
class Destination {
 public:
  /// Checks all that can be checked without the network. `config` is valid, and has a URL.
  /// Call it on one of the application's threads, since https initializes OpenSSL.
  static Result<Destination> from(const Config& config) {
    Destination destination;
    destination.protocol_ = find_protocol(config.protocol);
    if (destination.protocol_ == nullptr) return Error{"SIDEBAND_PROTOCOL is not valid", EINVAL};
    destination.uses_gzip_ = config.gzip;
    destination.takes_probe_arguments_ = config.upload_probe_arguments;
    destination.configured_headers_ = config.headers;
    destination.route_ = {*Url::parse(config.url), {}, {}, config.upload_timeout};
    if (!config.url_is_endpoint) destination.add_protocol_path();
    if (!config.headers_file.empty())
      destination.headers_file_ = absolute_path(config.headers_file);
    if (const auto read = destination.read_headers(); !read) {
      return Error{concat("SIDEBAND_HEADERS: ", read.error().message), read.error().code};
    }
    if (const auto chosen = destination.choose_proxy(config); !chosen) return chosen.error();
    if (const auto found = destination.find_tls_files(config); !found) return found.error();
    if (address_bytes(destination.route_.first_hop().host).empty()) NameLookup::Lock::install();
    if (destination.route_.server.secure) {
      if (const auto tls = make_tls_context(destination.route_.tls); !tls) return tls.error();
    }
    return destination;
  }

  [[nodiscard]] const Route& route() const noexcept { return route_; }
  [[nodiscard]] const Protocol& protocol() const noexcept { return *protocol_; }
  [[nodiscard]] bool takes_probe_arguments() const noexcept { return takes_probe_arguments_; }
  [[nodiscard]] bool uses_gzip() const noexcept { return uses_gzip_; }
  [[nodiscard]] const Headers& headers() const noexcept { return headers_; }

  /// The server and the proxy, without secrets, for messages.
  [[nodiscard]] std::string shown() const {
    return concat(route_.server.shown(), route_.proxy ? " through " + route_.proxy->shown() : "");
  }

  /// A process adopts a spool only if this text is the one in it, so it must stay the same between
  /// releases. It covers the protocol, the URL and the tenant, and holds no secret.
  [[nodiscard]] std::string identity() const {
    std::string_view authorization = find_header(headers_, "authorization");
    const bool basic = lowercase(take_until(authorization, ' ')) == "basic";
    const std::string credentials = basic ? base64_decoded(trim(authorization)) : "";
    // The user and the query may name a tenant, but may also be secret. A 24-bit hash separates
    // tenants without revealing the secret.
    const std::string account =
        concat(credentials.substr(0, credentials.find(':')), ":", route_.server.query);
    return concat(std::to_string(raw(protocol_->id)), " ", route_.server.shown(), " ",
                  hex_bytes(content_key(content_key(account)).substr(13)), " ",
                  find_header(headers_, "x-scope-orgid"));
  }

  /// Reads the file of headers again, so that tokens can be rotated. If that fails, the previous
  /// headers stay in use.
  Result<void> read_headers() {
    Headers headers = configured_headers_;
    if (!headers_file_.empty()) {
      const auto read = read_headers_file(headers_file_);
      if (!read) return read.error();
      headers.insert(headers.end(), read->begin(), read->end());
    }
    const std::string& credentials = route_.server.credentials;
    if (!credentials.empty() && find_header(headers, "authorization").empty()) {
      headers.emplace_back("Authorization", concat("Basic ", base64(credentials)));
    }
    headers_ = std::move(headers);
    return {};
  }

  /// A server's message, with `***` in place of each of our secrets that it repeats.
  [[nodiscard]] std::string without_secrets(std::string text) const {
    for (const std::string& secret : secrets()) {
      if (secret.size() < 4) continue;
      for (std::size_t at = 0; (at = text.find(secret, at)) != std::string::npos; at += 3) {
        text.replace(at, secret.size(), "***");
      }
    }
    return text;
  }

 private:
  Destination() = default;

  void add_protocol_path() {
    std::string& path = route_.server.path;
    while (path.ends_with('/')) path.pop_back();
    if (!path.ends_with(protocol_->path)) path += protocol_->path;
  }

  Result<void> choose_proxy(const Config& config) {
    const bool secure = route_.server.secure;
    const std::string& text = secure ? config.https_proxy : config.http_proxy;
    if (text.empty() || bypasses_proxy(route_.server, config.no_proxy)) return {};
    auto proxy = Url::parse(text.find("://") == std::string::npos ? "http://" + text : text);
    if (!proxy || proxy->secure) {
      return Error{concat(secure ? "HTTPS_PROXY" : "HTTP_PROXY", "=\"", redacted_url(text),
                          "\" is not valid: expected http://[USER:PASSWORD@]HOST:PORT, or the "
                          "collector's host in NO_PROXY"),
                   EINVAL};
    }
    route_.proxy = std::move(*proxy);
    return {};
  }

  Result<void> find_tls_files(const Config& config) {
    if (!route_.server.secure) return {};
    if (config.tls_cert.empty() && !config.tls_key.empty()) {
      return Error{"SIDEBAND_TLS_KEY needs SIDEBAND_TLS_CERT", EINVAL};
    }
    const auto find = [](std::string_view name, const std::string& path,
                         std::string& found) -> Result<void> {
      if (path.empty()) return {};
      found = absolute_path(path);
      const auto readable = read_small_file(found, std::size_t{4} << 20U);
      if (readable) return {};
      return Error{concat(name, ": ", readable.error().message), readable.error().code};
    };
    TlsFiles& files = route_.tls;
    Result<void> found = find("SIDEBAND_TLS_CA", config.tls_ca, files.ca);
    if (found) found = find("SIDEBAND_TLS_CERT", config.tls_cert, files.cert);
    files.key = files.cert;
    return found ? find("SIDEBAND_TLS_KEY", config.tls_key, files.key) : found;
  }

  [[nodiscard]] std::vector<std::string> secrets() const {
    std::vector<std::string> found;
    for (const auto& [name, value] : headers_) found.push_back(value.substr(value.rfind(' ') + 1));
    for (const Url* url : {&route_.server, &route_.first_hop()}) {
      const std::size_t colon = url->credentials.find(':');
      found.insert(found.end(), {base64(url->credentials), url->credentials.substr(colon + 1),
                                 url->credentials.substr(0, colon)});
      for (const std::string_view pair : split(url->query, '&')) {
        found.emplace_back(pair.substr(pair.find('=') + 1));
      }
    }
    // Longest first, since one secret may be part of another.
    std::sort(found.begin(), found.end(),
              [](const auto& left, const auto& right) { return left.size() > right.size(); });
    return found;
  }

  Route route_;
  const Protocol* protocol_ = nullptr;
  bool uses_gzip_ = true;
  bool takes_probe_arguments_ = false;
  Headers configured_headers_;
  std::string headers_file_;
  Headers headers_;
};

}  // namespace sideband::detail
