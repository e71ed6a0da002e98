#pragma once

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

/// Held around each of our calls into OpenSSL, which the application may use too. Never wait for
/// the network while holding it.
///
/// `fork` waits for this lock, so that no child inherits one of OpenSSL's own locks from our
/// thread. The clean-up that an application may run at exit waits for it too. After that clean-up,
/// or if the lock cannot be had in time, the object tests false and OpenSSL must not be called.
class OpenSslLock {
 public:
  /// Call it on one of the application's threads. If we initialize OpenSSL first, we tell it not to
  /// clean up at exit, because the last batch is uploaded then.
  static void initialize() {
    [[maybe_unused]] static const bool initialized = [] {
      shared().usable = ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1;
      if (!shared().usable) return false;
      ::pthread_atfork(&before_fork, &in_parent, &in_child);
      return ::OPENSSL_atexit([] {
               const OpenSslLock last;
               shared().usable = false;
             }) == 1;
    }();
  }

  OpenSslLock() : lock_{shared().mutex, kTimeout} {
    if (*this) ::ERR_clear_error();
  }

  explicit operator bool() const noexcept { return lock_.owns_lock() && shared().usable; }

  /// Why a call under this lock failed, or could not be made.
  [[nodiscard]] Error failure(std::string_view what) const {
    if (!*this) return {concat(what, ": OpenSSL is shut down or stuck"), ESHUTDOWN};
    return openssl_error(what);
  }

 private:
  /// In a forked child our thread can block for good, on a lock of OpenSSL's that another of the
  /// parent's threads held. So nobody waits for our lock without a limit.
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
