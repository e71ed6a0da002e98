#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "sideband/detail/os/text.hpp"

namespace sideband::tool {

// The tool is built from the agent's inner layers, and ships with them.
using namespace detail;  // NOLINT(google-build-using-namespace)

/// `record` passes on its program's status instead.
enum class ExitStatus : int { done = 0, failed = 1, wrong_usage = 2 };

/// One line on standard error.
inline void print_message(std::string_view message) {
  static_cast<void>(std::fputs(concat("sideband: ", printable(message), "\n").c_str(), stderr));
}

inline ExitStatus fail(const Error& error, ExitStatus status = ExitStatus::failed) {
  print_message(error.message);
  return status;
}

}  // namespace sideband::tool
