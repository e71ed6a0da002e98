#pragma once

#include <algorithm>
#include <string_view>

#include "sideband/detail/elf/demangle.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// `*` stands for any text and `?` for one character. All else stands for itself, since names and
/// labels are full of brackets.
inline bool matches_glob(std::string_view pattern, std::string_view text) noexcept {
  std::size_t at = 0;
  std::size_t after_star = 0;
  std::string_view retry;
  while (!text.empty()) {
    const bool more = at < pattern.size();
    if (more && pattern[at] == '*') {
      after_star = ++at;
      retry = text;
    } else if (more && (pattern[at] == '?' || pattern[at] == text.front())) {
      text.remove_prefix(pattern[at++] == '?' ? std::max<std::size_t>(utf8_length(text), 1) : 1);
    } else if (after_star != 0) {
      at = after_star;
      retry.remove_prefix(1);
      text = retry;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

/// Matches a substring of the brief name, or a glob for it. Arguments, which the brief name hides,
/// are searched only by a pattern that has `(` or `<`.
inline bool matches_function(std::string_view pattern, std::string_view name) {
  const auto matches = [&](std::string_view text) {
    return text.find(pattern) != std::string_view::npos || matches_glob(pattern, text);
  };
  const bool has_arguments = pattern.find_first_of("(<") != std::string_view::npos;
  return (has_arguments && matches(name)) || matches(brief_name(name));
}

}  // namespace sideband::tool
