#include "collector/http_message.hpp"

#include <algorithm>

#include "sideband/detail/config/values.hpp"

namespace sideband::tool {

namespace {

bool is_http_token(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [](char letter) {
    return is_alphanumeric(letter) ||
           std::string_view{"!#$%&'*+-.^_`|~"}.find(letter) != std::string_view::npos;
  });
}

/// Removes a line from the start of `text`. Empty unless the line ends with CR LF and has no other
/// control characters than tabs: a proxy in front of us might split anything else differently.
std::optional<std::string_view> take_http_line(std::string_view& text) {
  const std::size_t end = text.find("\r\n");
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end + 2);
  const auto is_control = [](unsigned char letter) { return letter < ' ' && letter != '\t'; };
  if (std::any_of(line.begin(), line.end(), is_control)) return std::nullopt;
  return line;
}

std::string_view reason_phrase(int status) {
  switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 411: return "Length Required";
    case 413: return "Content Too Large";
    case 415: return "Unsupported Media Type";
    case 501: return "Not Implemented";
    case 503: return "Service Unavailable";
    default: return "";
  }
}

}  // namespace

std::optional<HttpRequest> HttpRequest::parse(std::string_view head) {
  std::string_view version = take_http_line(head).value_or("");
  HttpRequest request;
  request.method = take_until(version, ' ');
  std::string_view target = take_until(version, ' ');
  request.path = take_until(target, '?');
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

std::string_view HttpRequest::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view{} : found->second;
}

std::optional<std::uint64_t> HttpRequest::content_length() const {
  if (headers.contains("transfer-encoding")) return std::nullopt;
  return parse_unsigned(header("content-length"));
}

bool HttpRequest::has_body() const {
  return (headers.contains("content-length") || headers.contains("transfer-encoding")) &&
         content_length() != 0U;
}

std::string HttpResponse::head(bool keep_alive) const {
  std::string text =
      concat("HTTP/1.1 ", std::to_string(status), " ", reason_phrase(status), "\r\n");
  for (const auto& [name, value] : headers) text += concat(name, ": ", value, "\r\n");
  return concat(text, "Content-Length: ", std::to_string(body.size()), "\r\n",
                keep_alive ? "" : "Connection: close\r\n", "\r\n");
}

}  // namespace sideband::tool
