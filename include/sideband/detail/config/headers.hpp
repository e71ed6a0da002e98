#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/values.hpp"
#include "sideband/detail/os/file.hpp"

// HTTP headers as users give them. They hold secrets, so no error here repeats any part of one.

namespace sideband::detail {

using Headers = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::size_t kMaxHeaders = 32;
inline constexpr std::size_t kMaxHeaderBytes = 16384;

/// `name` is in lowercase. Empty if there is no such header.
inline std::string_view find_header(const Headers& headers, std::string_view name) {
  for (const auto& [known, value] : headers) {
    if (lowercase(known) == name) return value;
  }
  return {};
}

inline Result<void> check_header(const std::string& name, const std::string& value) {
  const std::string lower = lowercase(name);
  const bool token = lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.!$%&*+^|~") ==
                     std::string::npos;
  // A pasted base64 token such as `YQ==` would be split into a name and a value of only `=`.
  if (name.empty() || !token || value.find_first_not_of('=') == std::string::npos) {
    return Error{"expected name=value, such as Authorization=Bearer TOKEN", EINVAL};
  }
  if (value.find_first_of("\r\n") != std::string::npos) {
    return Error{"the value has a line break", EINVAL};
  }
  if (std::any_of(value.begin(), value.end(), [](char at) { return at < ' ' || at > '~'; })) {
    return Error{"the value has a character that is not printable ASCII", EINVAL};
  }
  if (is_one_of(
          lower,
          "content-length content-type content-encoding transfer-encoding connection expect")) {
    return Error{concat("the agent sets ", lower, " itself"), EINVAL};
  }
  return {};
}

inline Result<void> check_headers(const Headers& headers) {
  if (headers.size() > kMaxHeaders) return Error{"there are more than 32 headers", E2BIG};
  std::size_t bytes = 0;
  for (std::size_t index = 0; index < headers.size(); ++index) {
    const auto& [name, value] = headers[index];
    bytes += name.size() + value.size();
    if (const auto checked = check_header(name, value); !checked) {
      return Error{concat("header ", std::to_string(index + 1), ": ", checked.error().message),
                   EINVAL};
    }
  }
  if (bytes > kMaxHeaderBytes) return Error{"the headers have more than 16 KiB", E2BIG};
  return {};
}

/// Splits `name=value` or `name: value`, without checking either.
inline std::pair<std::string, std::string> split_header(std::string_view text) {
  text = unquote(text);
  const std::string_view name = text.substr(0, text.find_first_of("=:"));
  text.remove_prefix(std::min(name.size() + 1, text.size()));
  return {std::string{unquote(name)}, std::string{unquote(text)}};
}

/// One header a line. Empty lines and comments are skipped.
inline Result<Headers> read_headers_file(const std::string& path) {
  const auto content = read_small_file(path, 4 * kMaxHeaderBytes);
  if (!content) return content.error();
  if (content->find('\0') != std::string::npos)
    return Error{concat(path, ": it is not UTF-8 text"), EINVAL};
  std::string_view text = without_byte_order_mark(*content);
  Headers headers;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(take_until(text, '\n'));
    if (line.empty() || line.starts_with('#')) continue;
    // Either the whole line or its parts may be quoted.
    const std::size_t separator = line.find_first_of("=:");
    const bool is_quoted =
        (line.starts_with('"') || line.starts_with('\'')) && line.find(line.front(), 1) > separator;
    const std::size_t start = is_quoted ? 0 : separator + 1;
    const auto& [name, value] = headers.emplace_back(
        split_header(line.substr(0, start + without_comment(line.substr(start)).size())));
    if (const auto checked = check_header(name, value); !checked) {
      return Error{concat(path, ", line ", std::to_string(number), ": ", checked.error().message),
                   EINVAL};
    }
  }
  if (headers.empty()) return Error{concat(path, ": it has no headers"), EINVAL};
  const auto checked = check_headers(headers);
  if (!checked) return Error{concat(path, ": ", checked.error().message), EINVAL};
  return headers;
}

}  // namespace sideband::detail
