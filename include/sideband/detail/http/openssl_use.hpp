#pragma once

#ifdef SIDEBAND_WITH_OPENSSL

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>

#include "sideband/detail/http/openssl_error.hpp"
#include "sideband/detail/os/text.hpp"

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
      ::pthread_atfork(&before_fork, &in_parent, &in_child);
      return ::OPENSSL_atexit([] {
               const OpenSslUse last;
               shared().usable = false;
             }) == 1;
    }();
  }

  OpenSslUse() : lock_{shared().mutex, kTimeout} {
    if (*this) ::ERR_clear_error();
  }

  explicit operator bool() const noexcept { return lock_.owns_lock() && shared().usable; }

  /// "`what`: OpenSSL's first complaint".
  [[nodiscard]] Error failure(std::string_view what) const {
    if (!*this) return {concat(what, ": OpenSSL is shut down or stuck"), ESHUTDOWN};
    return openssl_error(what);
  }

 private:
  /// Our thread may be stuck on a lock of OpenSSL's that this process inherited from the host's.
  static constexpr std::chrono::seconds kTimeout{2};

  struct Shared {
    std::timed_mutex mutex;
    std::atomic<bool> usable{false};
    std::atomic<pthread_t> forking{};  ///< The thread that holds the mutex for a fork.
  };

  static void before_fork() {
    if (shared().usable && shared().mutex.try_lock_for(kTimeout))
      shared().forking = ::pthread_self();
  }

  static bool release_after_fork() {
    pthread_t self = ::pthread_self();
    const bool held = shared().forking.compare_exchange_strong(self, {});
    if (held) shared().mutex.unlock();
    return held;
  }

  static void in_parent() { release_after_fork(); }

  static void in_child() {
    if (release_after_fork()) return;
    shared().usable = false;
    std::construct_at(&shared().mutex);
  }

  static Shared& shared() noexcept {
    static Shared state;
    return state;
  }

  std::unique_lock<std::timed_mutex> lock_;
};

}  // namespace sideband::detail

#endif
