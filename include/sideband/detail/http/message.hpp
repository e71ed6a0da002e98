#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/config/url.hpp"
#include "sideband/detail/config/values.hpp"

namespace sideband::detail {

inline bool is_http_token(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [](char letter) {
    return is_alphanumeric(letter) ||
           std::string_view{"!#$%&'*+-.^_`|~"}.find(letter) != std::string_view::npos;
  });
}

/// Removes a line from the start of `text`. Empty unless the line ends with CR LF and has no other
/// control characters than tabs: a proxy in front of us might split anything else differently.
inline std::optional<std::string_view> take_http_line(std::string_view& text) {
  const std::size_t end = text.find("\r\n");
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end + 2);
  const auto is_control = [](unsigned char letter) { return letter < ' ' && letter != '\t'; };
  if (std::any_of(line.begin(), line.end(), is_control)) return std::nullopt;
  return line;
}

inline std::string_view reason_phrase(int status) {
  switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 409: return "Conflict";
    case 411: return "Length Required";
    case 413: return "Content Too Large";
    case 415: return "Unsupported Media Type";
    case 429: return "Too Many Requests";
    case 501: return "Not Implemented";
    case 503: return "Service Unavailable";
    default: return "";
  }
}

inline constexpr std::size_t kMaxRequestHeadSize = 8192;

/// The line and headers of an HTTP/1.0 or HTTP/1.1 request.
struct HttpRequest {
  std::string method;
  std::string path;
  std::string query;  ///< Without its `?`, and not decoded.
  /// By lower-case name. The values of a repeated header are joined with commas.
  std::map<std::string, std::string, std::less<>> headers;
  bool keep_alive = false;

  /// `head` is everything up to and including the empty line. The result is empty if it is
  /// malformed.
  static std::optional<HttpRequest> parse(std::string_view head) {
    std::string_view version = take_http_line(head).value_or("");
    HttpRequest request;
    request.method = take_until(version, ' ');
    std::string_view target = take_until(version, ' ');
    request.path = take_until(target, '?');
    request.query = target;
    if (!is_http_token(request.method) || request.path.empty() ||
        (version != "HTTP/1.1" && version != "HTTP/1.0"))
      return std::nullopt;

    for (auto line = take_http_line(head); line != ""; line = take_http_line(head)) {
      if (!line || line->find(':') == std::string_view::npos) return std::nullopt;
      const std::string_view name = take_until(*line, ':');
      if (!is_http_token(name)) return std::nullopt;
      const auto [entry, is_new] = request.headers.try_emplace(lowercase(name));
      entry->second.append(is_new ? "" : ",").append(trim(*line));
    }
    request.keep_alive = version == "HTTP/1.1" &&
                         lowercase(request.header("connection")).find("close") == std::string::npos;
    return request;
  }

  /// `name` is in lower case. The result is empty if there is no such header.
  [[nodiscard]] std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view{} : found->second;
  }

  /// The query's names and values, decoded.
  [[nodiscard]] std::map<std::string, std::string> parameters() const {
    std::string text = query;
    std::replace(text.begin(), text.end(), '+', ' ');
    std::map<std::string, std::string> found;
    for (std::string_view pair : split(text, '&')) {
      const std::string name = percent_decoded(take_until(pair, '='));
      found[name] = percent_decoded(pair);
    }
    return found;
  }

  /// Empty without a single valid `Content-Length`, or with a `Transfer-Encoding`.
  [[nodiscard]] std::optional<std::uint64_t> content_length() const {
    if (headers.contains("transfer-encoding")) return std::nullopt;
    return parse_unsigned(header("content-length"));
  }

  [[nodiscard]] bool has_body() const {
    return (headers.contains("content-length") || headers.contains("transfer-encoding")) &&
           content_length() != 0U;
  }

  /// As a bearer token, or as the password of any user. The time that it takes tells nothing of
  /// the token's letters.
  [[nodiscard]] bool has_token(std::string_view token) const {
    std::string_view given = header("authorization");
    const std::string scheme = lowercase(take_until(given, ' '));
    const std::string credentials = base64_decoded(given = trim(given));
    if (scheme == "basic") take_until(given = credentials, ':');
    if (!is_one_of(scheme, "basic bearer") || token.empty() || given.size() != token.size())
      return false;
    volatile int difference = 0;
    for (std::size_t at = 0; at < token.size(); ++at)
      difference = difference | (given[at] ^ token[at]);
    return difference == 0;
  }
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::map<std::string, std::string> headers = {{"Content-Type", "text/plain"}};

  /// The status line and the headers, with the empty line after them.
  [[nodiscard]] std::string head(bool keep_alive) const {
    std::string text =
        concat("HTTP/1.1 ", std::to_string(status), " ", reason_phrase(status), "\r\n");
    for (const auto& [name, value] : headers) text += concat(name, ": ", value, "\r\n");
    return concat(text, "Content-Length: ", std::to_string(body.size()), "\r\n",
                  keep_alive ? "" : "Connection: close\r\n", "\r\n");
  }
};

}  // namespace sideband::detail
