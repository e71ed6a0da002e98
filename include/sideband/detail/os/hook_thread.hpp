#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// What the hooks of the allocator and of locks keep for each thread.
///
/// They reach it by a fixed offset from the thread pointer, since `__tls_get_addr` may allocate.
/// The initial-exec model would do the same, but a plugin with it may fail to load.
struct HookThread {
  /// A call of a hook.
  struct Site {
    std::uint64_t returns_to;
    std::uint64_t frame;
  };

  struct HeldLock {
    const void* lock;
    Site site;
    bool joined_others;  ///< It is a reader that came while a writer was waiting.
  };

  std::uint64_t bytes_left;  ///< Before the next sampled allocation.
  std::uint64_t random;      ///< 0 until it is seeded.
  bool is_silent;            ///< It is the agent's, or is running the agent's code.
  std::uint32_t mean;        ///< With which `bytes_left` was drawn; 0 if it was not.
  std::array<HeldLock, 4> held;

  /// For code that is not in a hook.
  static HookThread& by_name() noexcept {
    static constinit thread_local HookThread thread{};
    return thread;
  }

  /// False if the data does not lie in the `static_bytes` that each thread has from its start.
  static bool find_offset(std::size_t static_bytes) noexcept {
    offset() = number(&by_name()) - number(__builtin_thread_pointer());
#if defined(__x86_64__)
    return -offset() <= static_bytes;
#else
    return offset() <= static_bytes;
#endif
  }

  /// After `find_offset`.
  static HookThread& own() noexcept {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return *reinterpret_cast<HookThread*>(number(__builtin_thread_pointer()) + offset());
  }

  /// Above 0, and at most 1.
  double draw() noexcept {
    if (random == 0)
      random = number(this) ^ static_cast<std::uint64_t>(now().time_since_epoch().count());
    std::uint64_t bits = random += 0x9E3779B97F4A7C15U;  // SplitMix64
    bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27U) * 0x94D049BB133111EBU;
    return static_cast<double>(((bits ^ bits >> 31U) >> 11U) + 1) * 0x1p-53;
  }

  /// Up or down by chance, so that sums stay right.
  std::int64_t round(double value) noexcept {
    return static_cast<std::int64_t>(value + (1 - draw()));
  }

  /// So that a forked child does not repeat its parent's choices.
  void reseed() noexcept {
    bytes_left = random = 0;
    mean = 0;
  }

  static std::uint64_t number(const void* address) noexcept {
    return reinterpret_cast<std::uintptr_t>(address);
  }

 private:
  static std::uint64_t& offset() noexcept {
    static constinit std::uint64_t bytes = 0;
    return bytes;
  }
};

/// Keeps the agent's own calls on an application's thread out of the profile.
class SilentCalls {
 public:
  explicit SilentCalls(HookThread& thread) noexcept
      : thread_{&thread}, was_silent_{std::exchange(thread.is_silent, true)} {}
  SilentCalls(const SilentCalls&) = delete;
  SilentCalls& operator=(const SilentCalls&) = delete;
  ~SilentCalls() { thread_->is_silent = was_silent_; }

 private:
  HookThread* thread_;
  bool was_silent_;
};

}  // namespace sideband::detail
