#pragma once

#include <optional>
#include <string_view>

#include "sideband/detail/http/message.hpp"
#include "sideband/detail/sinks/serve/listener.hpp"

namespace sideband::detail {

/// `go tool pprof` shows the text of an error only with these headers.
inline HttpResponse error_response(int status, std::string_view message) {
  return {status,
          concat(message, "\n"),
          {{"Content-Type", "text/plain; charset=utf-8"}, {"X-Go-Pprof", "1"}}};
}

/// Whether a `Host` header names this machine in a way that no DNS record can.
inline bool is_local_host(std::string_view host) {
  const auto url = Url::parse(concat("http://", host));
  return url && url->credentials.empty() && ListenAddress{url->host}.is_local();
}

/// The refusal, unless the request may be served. Only local addresses have no `token`.
inline std::optional<HttpResponse> refuse_access(const HttpRequest& request, const Peer& peer,
                                                 std::string_view token) {
  // A browser adds the credentials that it knows to any page's requests.
  if (request.headers.contains("origin") ||
      is_one_of(request.header("sec-fetch-site"), "cross-site same-site"))
    return error_response(403, "requests from web pages are refused");
  if (peer.is_own_user || request.has_token(token)) return std::nullopt;
  if (!token.empty()) {
    HttpResponse response = error_response(401, "the token is missing or wrong");
    response.headers.emplace("WWW-Authenticate", "Basic realm=\"sideband\"");
    return response;
  }
  if (!peer.is_on_unix_socket && request.headers.contains("host") &&
      !is_local_host(request.header("host")))
    return error_response(
        403, "without SIDEBAND_LISTEN_TOKEN, Host must be localhost or a loopback address");
  if (request.method == "GET" || request.method == "HEAD") return std::nullopt;
  return error_response(
      403, "changes need SIDEBAND_LISTEN_TOKEN, or a Unix socket and the service's own user");
}

}  // namespace sideband::detail
