#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "util/console.hpp"

namespace sideband::tool {

/// The line and headers of an HTTP/1.0 or HTTP/1.1 request.
struct HttpRequest {
  std::string method;
  std::string path;  ///< Without its query.
  /// By lower-case name. The values of a repeated header are joined with commas.
  std::map<std::string, std::string, std::less<>> headers;
  bool keep_alive = false;

  /// `head` is everything up to and including the empty line. The result is empty if it is
  /// malformed.
  static std::optional<HttpRequest> parse(std::string_view head);

  /// `name` is in lower case. The result is empty if there is no such header.
  [[nodiscard]] std::string_view header(std::string_view name) const;

  /// Empty without a single valid `Content-Length`, or with a `Transfer-Encoding`.
  [[nodiscard]] std::optional<std::uint64_t> content_length() const;

  [[nodiscard]] bool has_body() const;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::map<std::string, std::string> headers = {{"Content-Type", "text/plain"}};

  /// The status line and the headers, with the empty line after them.
  [[nodiscard]] std::string head(bool keep_alive) const;
};

}  // namespace sideband::tool
