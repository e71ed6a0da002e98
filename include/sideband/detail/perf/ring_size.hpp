#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "sideband/detail/os/capabilities.hpp"
#include "sideband/detail/os/mapping.hpp"

namespace sideband::detail {

/// How large each ring of a set should be. Sizes are powers of two.
struct RingSize {
  static constexpr std::size_t kKiB = 1024;

  std::size_t wanted = 0;
  std::size_t least = 0;  ///< How far rings may shrink, on a large machine or to be locked.
  /// The set takes at most this fraction of RLIMIT_MEMLOCK, unless it needs more for `least`.
  std::size_t limit_divisor = 4;
  std::size_t others_need = 0;  ///< Of that limit. With them, it stays below half.
  bool wake_at_once = false;    ///< Otherwise the reader is woken when a ring is a quarter full.
  bool wake_at_half = false;    ///< Applies only to a ring that got its wanted size.

  /// For `samples` that copy the stack. At its least it holds three.
  static RingSize for_stacks(std::size_t samples, std::uint64_t stack_bytes) noexcept {
    const std::size_t record = std::bit_ceil(stack_bytes);
    const std::size_t least = std::max(4 * record, 64 * kKiB);
    return {.wanted = std::clamp(std::bit_ceil(samples * record), least, 4096 * kKiB),
            .least = least};
  }

  /// For records without a copy of the stack.
  static RingSize small(std::size_t wanted) noexcept {
    return {.wanted = wanted, .least = 16 * kKiB, .limit_divisor = 16};
  }

  /// Few services keep many CPUs busy at once, and the reader is woken by the fullest ring. So a
  /// set takes no more than it would on 16 CPUs.
  [[nodiscard]] std::size_t for_machine(std::size_t cpus) const noexcept {
    return within(16 * wanted, cpus);
  }

  [[nodiscard]] std::size_t allowed(std::size_t cpus) const noexcept {
    return std::min(for_machine(cpus), within(lockable(), cpus));
  }

  [[nodiscard]] bool fits_limit(std::size_t cpus) const noexcept {
    return least * cpus <= lockable();
  }

  /// What the two small sets for BPF programs take together: 0 if they would take over a third of
  /// the limit, and so are not opened.
  static std::size_t for_bpf_programs(std::size_t cpus) noexcept {
    const std::size_t bytes = 2 * cpus * (small(128 * kKiB).allowed(cpus) + page_size());
    return bytes <= RingSize{.limit_divisor = 3}.lockable() ? bytes : 0;
  }

 private:
  [[nodiscard]] std::size_t within(std::size_t total, std::size_t cpus) const noexcept {
    return std::min(wanted, std::max(least, std::bit_floor(total / cpus)));
  }

  /// The kernel charges rings to a counter of the user's, which io_uring and others compare with
  /// RLIMIT_MEMLOCK. Below the usual 8 MiB, those do not work anyway.
  [[nodiscard]] std::size_t lockable() const noexcept {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    if (Capabilities::of().value_or(Capabilities{}).has(CAP_IPC_LOCK)) return SIZE_MAX;
    const std::size_t whole = std::max<std::size_t>(limit.rlim_cur, 8192 * kKiB);
    const std::size_t ours = whole / 32 * 15;
    return std::min(whole / limit_divisor, ours - std::min(ours, others_need));
  }
};

}  // namespace sideband::detail
