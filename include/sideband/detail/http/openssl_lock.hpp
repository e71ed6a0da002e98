#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <string>
#include <string_view>

#include "sideband/detail/http/openssl_error.hpp"
#include "sideband/detail/os/fork_lock.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Held around each of our calls into OpenSSL, which the application may use too. The clean-up that
/// an application may run at exit waits for it, and disables it.
class OpenSslLock : public ForkLock<struct OpenSsl> {
 public:
  /// Call it on one of the application's threads. If we initialize OpenSSL first, we tell it not to
  /// clean up at exit, because the last batch is uploaded then.
  static void initialize() {
    [[maybe_unused]] static const bool initialized = [] {
      if (::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) != 1) {
        disable();
        return false;
      }
      install();
      return ::OPENSSL_atexit([] {
               const OpenSslLock last;
               disable();
             }) == 1;
    }();
  }

  OpenSslLock() {
    if (*this) ::ERR_clear_error();
  }

  /// Why a call under this lock failed, or could not be made.
  [[nodiscard]] Error failure(std::string_view what) const {
    if (!*this) return {concat(what, ": OpenSSL is shut down or stuck"), ESHUTDOWN};
    return openssl_error(what);
  }
};

}  // namespace sideband::detail
