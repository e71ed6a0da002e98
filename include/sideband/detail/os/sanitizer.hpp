#pragma once

#include <cstddef>
#include <utility>

#include "sideband/detail/os/version.hpp"

// These have names of ours, so as not to clash with the sanitizers' headers.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void sideband_asan_mark() __asm__("__asan_init");
[[gnu::weak, gnu::visibility("default")]] void sideband_tsan_acquire(const void*) __asm__(
    "__tsan_acquire");
[[gnu::weak, gnu::visibility("default")]] void sideband_tsan_release(const void*) __asm__(
    "__tsan_release");
// Despite their names, these two cover reads as well. They take a source file and a line.
[[gnu::weak, gnu::visibility("default")]] void sideband_tsan_ignore(const char*, int) __asm__(
    "AnnotateIgnoreWritesBegin");
[[gnu::weak, gnu::visibility("default")]] void sideband_tsan_check(const char*, int) __asm__(
    "AnnotateIgnoreWritesEnd");
[[gnu::weak, gnu::visibility("default")]] void sideband_lsan_add(const void*, std::size_t) __asm__(
    "__lsan_register_root_region");
[[gnu::weak, gnu::visibility("default")]] void sideband_lsan_remove(
    const void*, std::size_t) __asm__("__lsan_unregister_root_region");
[[gnu::weak, gnu::visibility("default")]] void sideband_lsan_ignore(const void*) __asm__(
    "__lsan_ignore_object");
}

namespace sideband::detail {

inline bool under_address_sanitizer() noexcept { return &sideband_asan_mark != nullptr; }
inline bool under_thread_sanitizer() noexcept { return &sideband_tsan_acquire != nullptr; }

// Where the agent was compiled without ThreadSanitizer, that sees its `memcpy` but not its atomics.

inline void note_acquired_for_sanitizer(const void* flag) noexcept {
  if (under_thread_sanitizer()) sideband_tsan_acquire(flag);
}

inline void note_release_for_sanitizer(const void* flag) noexcept {
  if (under_thread_sanitizer()) sideband_tsan_release(flag);
}

#if defined(__SANITIZE_THREAD__)
#define SIDEBAND_ATOMICS_ARE_SEEN true
#elif defined(__has_feature)
#define SIDEBAND_ATOMICS_ARE_SEEN __has_feature(thread_sanitizer)
#else
#define SIDEBAND_ATOMICS_ARE_SEEN false
#endif

/// Says for a scope whose code the thread runs. If ThreadSanitizer cannot see the agent's atomics,
/// it would report whatever they hand from one thread to the next, so it skips the agent's code.
class RaceChecks {
 public:
  enum class Code : bool { application, agent };

  explicit RaceChecks(Code code) noexcept : outer_{enter(code)} {}
  RaceChecks(const RaceChecks&) = delete;
  RaceChecks& operator=(const RaceChecks&) = delete;
  ~RaceChecks() { enter(outer_); }

 private:
  static Code enter(Code code) noexcept {
    if (SIDEBAND_ATOMICS_ARE_SEEN || !under_thread_sanitizer()) return code;
    static constinit thread_local Code current = Code::application;
    if (code != current) (code == Code::agent ? sideband_tsan_ignore : sideband_tsan_check)("", 0);
    return std::exchange(current, code);
  }

  Code outer_;
};

#undef SIDEBAND_ATOMICS_ARE_SEEN

// A forked child has the memory of the agent's threads but not the threads, and LeakSanitizer would
// fail the child for it.

/// Makes it search a thread's stack for pointers, or no longer.
inline void set_leak_check_root(const void* stack, std::size_t size, bool is_root) noexcept {
  if (&sideband_lsan_add != nullptr)
    (is_root ? sideband_lsan_add : sideband_lsan_remove)(stack, size);
}

inline void exempt_from_leak_checks(const void* object) noexcept {
  if (&sideband_lsan_ignore != nullptr && object != nullptr) sideband_lsan_ignore(object);
}

}  // namespace sideband::detail
