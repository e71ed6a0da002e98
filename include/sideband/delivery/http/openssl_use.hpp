#pragma once

#ifdef SIDEBAND_WITH_OPENSSL

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#include <mutex>
#include <string>

#include "sideband/os/text.hpp"

namespace sideband::detail {

/// Held around each use of OpenSSL, which the host may use too. A `fork` waits for it, so that no
/// child inherits OpenSSL's locks from our thread. So does the clean-up that a host may run at
/// exit, after which this tests false. Nothing waits for the network while holding it.
class OpenSslUse {
 public:
  /// Call it on a thread of the host's. If ours is the first use, OpenSSL will not clean up at
  /// exit, where the last batch still needs it.
  static void prepare() {
    [[maybe_unused]] static const bool prepared = [] {
      shared().usable = ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1;
      if (!shared().usable) return false;
      const auto release = [] { shared().mutex.unlock(); };
      ::pthread_atfork([] { shared().mutex.lock(); }, release, release);
      return ::OPENSSL_atexit([] {
               const OpenSslUse last;
               shared().usable = false;
             }) == 1;
    }();
  }

  OpenSslUse() : lock_{shared().mutex} {
    if (shared().usable) ::ERR_clear_error();
  }

  explicit operator bool() const noexcept { return shared().usable; }

  /// "`what`: OpenSSL's first complaint".
  [[nodiscard]] Error failure(std::string_view what) const {
    if (!*this) return {concat(what, ": the host has shut OpenSSL down"), ESHUTDOWN};
    const unsigned long code = ::ERR_get_error();
    if (ERR_GET_LIB(code) == ERR_LIB_SYS) return system_error(what, ERR_GET_REASON(code));
    const char* const reason = ::ERR_reason_error_string(code);
    return {concat(what, ": ", reason != nullptr ? reason : "it failed"), EPROTO};
  }

 private:
  struct Shared {
    std::mutex mutex;
    bool usable = false;
  };

  static Shared& shared() noexcept {
    static Shared state;
    return state;
  }

  std::lock_guard<std::mutex> lock_;
};

}  // namespace sideband::detail

#endif
