#pragma once

#include <openssl/err.h>

#include <cerrno>
#include <string_view>

#include "sideband/detail/os/result.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// "`what`: reason", from the oldest error in this thread's OpenSSL queue, which it removes.
/// The code is the `errno` if a system call failed, and `EPROTO` otherwise.
inline Error openssl_error(std::string_view what) {
  const unsigned long code = ::ERR_get_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) return system_error(what, ERR_GET_REASON(code));
  const char* const reason = ::ERR_reason_error_string(code);
  return {concat(what, ": ", reason != nullptr ? reason : "it failed"), EPROTO};
}

}  // namespace sideband::detail
