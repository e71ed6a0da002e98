#pragma once

#include <pthread.h>
#include <ctime>

#include <array>
#include <cerrno>
#include <string>

#include "sideband/detail/os/definitions.hpp"
#include "sideband/detail/os/libc_hooks.hpp"
#include "sideband/detail/sources/locks/contention_sampler.hpp"

namespace sideband::detail {

/// Wraps the mutexes and read-write locks of POSIX threads. A lock is first tried, and timed only
/// if it is busy. A thread may be cancelled inside some of these, so they are not `noexcept`.
class LockHooks {
 public:
  /// Returns what the user should know. Call it after `ContentionSampler::start`.
  static std::string install() {
    static const bool wraps = wrap();
    return wraps ? ""
                 : "locks are not recorded: the program has its own pthread_mutex_lock, as a "
                   "sanitizer does";
  }

 private:
  using Mutex = pthread_mutex_t;
  using Shared = pthread_rwlock_t;
  using Site = ContentionSampler::Site;

  /// The ways to take one kind of lock.
  template <class Lock>
  struct Ways {
    int (*at_once)(Lock*);
    int (*untimed)(Lock*);
    int (*timed)(Lock*, const timespec*);
    int (*clocked)(Lock*, clockid_t, const timespec*);
  };

  struct Originals {
    Ways<Mutex> mutex;
    Ways<Shared> reading;
    Ways<Shared> writing;
    int (*unlock_mutex)(Mutex*);
    int (*unlock_shared)(Shared*);
    int (*wait)(pthread_cond_t*, Mutex*);
    int (*timed_wait)(pthread_cond_t*, Mutex*, const timespec*);
    int (*clocked_wait)(pthread_cond_t*, Mutex*, clockid_t, const timespec*);
  };

  static Originals& originals() noexcept {
    static constinit Originals own{};
    return own;
  }

  static bool wrap() noexcept {
    constexpr auto kMutex = &Originals::mutex;
    constexpr auto kReading = &Originals::reading;
    constexpr auto kWriting = &Originals::writing;
    Originals& all = originals();
    const std::array hooks{
        make_hook("pthread_mutex_trylock", &try_lock<Mutex, kMutex>, all.mutex.at_once),
        make_hook("pthread_mutex_lock", &lock<Mutex, kMutex>, all.mutex.untimed),
        make_hook("pthread_mutex_timedlock", &lock_until<Mutex, kMutex>, all.mutex.timed),
        make_hook("pthread_mutex_clocklock", &lock_by_clock<Mutex, kMutex>, all.mutex.clocked),
        make_hook("pthread_rwlock_tryrdlock", &try_lock<Shared, kReading>, all.reading.at_once),
        make_hook("pthread_rwlock_rdlock", &lock<Shared, kReading>, all.reading.untimed),
        make_hook("pthread_rwlock_timedrdlock", &lock_until<Shared, kReading>, all.reading.timed),
        make_hook("pthread_rwlock_clockrdlock", &lock_by_clock<Shared, kReading>,
                  all.reading.clocked),
        make_hook("pthread_rwlock_trywrlock", &try_lock<Shared, kWriting>, all.writing.at_once),
        make_hook("pthread_rwlock_wrlock", &lock<Shared, kWriting>, all.writing.untimed),
        make_hook("pthread_rwlock_timedwrlock", &lock_until<Shared, kWriting>, all.writing.timed),
        make_hook("pthread_rwlock_clockwrlock", &lock_by_clock<Shared, kWriting>,
                  all.writing.clocked),

        make_hook("pthread_mutex_unlock", &unlock<Mutex, &Originals::unlock_mutex>,
                  all.unlock_mutex),
        make_hook("pthread_rwlock_unlock", &unlock<Shared, &Originals::unlock_shared>,
                  all.unlock_shared),
        make_hook("pthread_cond_wait", &wait<&Originals::wait>, all.wait),
        make_hook("pthread_cond_timedwait", &wait<&Originals::timed_wait, const timespec*>,
                  all.timed_wait),
        make_hook("pthread_cond_clockwait",
                  &wait<&Originals::clocked_wait, clockid_t, const timespec*>, all.clocked_wait)};
    for (const LibcHook& hook : hooks) {
      const Definition found = Definition::of(hook.name);
      if (found.file == nullptr || found.is_in_program()) return false;
      *hook.original = found.address;
    }
    redirect_to_hooks(hooks, HookedPointers::imports);
    return true;
  }

  static Site site(const void* returns_to, const void* frame) noexcept {
    return {HookThread::number(returns_to), HookThread::number(frame)};
  }

  /// Other threads write these fields of glibc's.
  template <class Field>
  __attribute__((no_sanitize("thread"))) static Field peek(const Field& field) noexcept {
    return *static_cast<const volatile Field*>(&field);
  }

  /// Trying a robust mutex or one with a priority protocol differs from locking it in small ways.
  static bool may_try(const Mutex* mutex) noexcept {
    return (peek(mutex->__data.__kind) & 0x70) == 0;
  }
  static bool may_try(const Shared* /*lock*/) noexcept { return true; }
  static bool looks_free(const Mutex* mutex) noexcept {
    return (peek(mutex->__data.__lock) & 0x3FFFFFFF) == 0 ||
           (peek(mutex->__data.__kind) & 0x40) != 0;
  }
  static bool looks_free(const Shared* /*lock*/) noexcept { return false; }

  static bool is_read_locked(const Mutex* /*mutex*/) noexcept { return false; }
  static bool is_read_locked(const Shared* lock) noexcept {
    return peek(lock->__data.__cur_writer) == 0;
  }

  /// Whether the caller, which is about to unlock it, is why others have waited.
  static bool has_delayed(const Mutex* mutex) noexcept { return peek(mutex->__data.__count) <= 1; }
  static bool has_delayed(const Shared* lock) noexcept {
    return !ContentionSampler::has_joined_others(lock) || peek(lock->__data.__readers) >> 3U <= 1;
  }

  /// A wrong limit must give its error even if the lock is free.
  static bool is_usual(const timespec* limit, clockid_t clock = CLOCK_REALTIME) noexcept {
    return limit != nullptr && limit->tv_nsec >= 0 && limit->tv_nsec < 1'000'000'000 &&
           (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC);
  }

  template <class Lock, class Block>
  [[gnu::always_inline]] static int acquire(Lock* lock, const Ways<Lock>& ways, Site from,
                                            Block block) {
    ContentionSampler::note_acquired(lock, from);
    if (may_try(lock)) [[likely]] {
      const int code = ways.at_once(lock);
      if (code == 0 && ContentionSampler::is_contended(lock)) [[unlikely]]
        ContentionSampler::note_overtaking(lock, is_read_locked(lock));
      if (code != EBUSY) [[likely]]
        return code;
    } else if (looks_free(lock)) {
      return block();
    }
    return ContentionSampler::wait(lock, from, block);
  }

  template <class Lock, auto kWays>
  static int try_lock(Lock* lock) {
    ContentionSampler::note_acquired(lock,
                                     site(__builtin_return_address(0), __builtin_dwarf_cfa()));
    return (originals().*kWays).at_once(lock);
  }

  template <class Lock, auto kWays>
  static int lock(Lock* lock) {
    return acquire(lock, originals().*kWays,
                   site(__builtin_return_address(0), __builtin_dwarf_cfa()),
                   [=] { return (originals().*kWays).untimed(lock); });
  }

  template <class Lock, auto kWays>
  static int lock_until(Lock* lock, const timespec* limit) {
    const auto block = [=] { return (originals().*kWays).timed(lock, limit); };
    return is_usual(limit)
               ? acquire(lock, originals().*kWays,
                         site(__builtin_return_address(0), __builtin_dwarf_cfa()), block)
               : block();
  }

  template <class Lock, auto kWays>
  static int lock_by_clock(Lock* lock, clockid_t clock, const timespec* limit) {
    const auto block = [=] { return (originals().*kWays).clocked(lock, clock, limit); };
    return is_usual(limit, clock)
               ? acquire(lock, originals().*kWays,
                         site(__builtin_return_address(0), __builtin_dwarf_cfa()), block)
               : block();
  }

  template <class Lock, auto kOriginal>
  static int unlock(Lock* lock) {
    if (!ContentionSampler::is_contended(lock) || !has_delayed(lock)) [[likely]]
      return (originals().*kOriginal)(lock);
    return ContentionSampler::release(lock,
                                      site(__builtin_return_address(0), __builtin_dwarf_cfa()),
                                      [=] { return (originals().*kOriginal)(lock); });
  }

  /// Waiting for a condition releases its mutex.
  template <auto kOriginal, class... Limit>
  static int wait(pthread_cond_t* condition, Mutex* mutex, Limit... limit) {
    if (ContentionSampler::is_contended(mutex))
      ContentionSampler::release(mutex, site(__builtin_return_address(0), __builtin_dwarf_cfa()),
                                 [] { return 0; });
    return (originals().*kOriginal)(condition, mutex, limit...);
  }
};

}  // namespace sideband::detail
