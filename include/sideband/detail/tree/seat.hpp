#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "sideband/detail/os/futex.hpp"
#include "sideband/detail/os/threads.hpp"

namespace sideband::detail {

/// The role of a tree's agent, which one thread holds. It is a robust futex, so the kernel frees it
/// and wakes a waiter when that thread is killed or its process executes a program.
///
/// A robust mutex would not do: it keeps pointers in the shared memory, where a child could change
/// them. This object replaces glibc's list of such mutexes for the calling thread.
class Seat {
 public:
  /// As a pending operation, the word also passes a wake-up on if a waiter dies.
  explicit Seat(Futex& word) noexcept
      : word_{&word}, list_{{&list_.list}, 0, reinterpret_cast<robust_list*>(&word)} {
    ::syscall(SYS_set_robust_list, &list_, sizeof list_);
  }
  Seat(const Seat&) = delete;
  Seat& operator=(const Seat&) = delete;

  ~Seat() {
    std::uint32_t held = held_;
    if (word_->compare_exchange_strong(held, 0)) futex_wake(*word_);
    ::syscall(SYS_set_robust_list, nullptr, sizeof list_);
  }

  static bool is_vacant(std::uint32_t word) noexcept { return (word & FUTEX_TID_MASK) == 0; }

  [[nodiscard]] bool is_held() const noexcept { return word_->load() == held_; }

  bool try_take() noexcept {
    std::uint32_t seen = word_->load();
    return is_vacant(seen) && word_->compare_exchange_strong(seen, held_);
  }

  /// Takes it from another thread of this process, or in a new tree.
  void take() noexcept { word_->store(held_); }

 private:
  Futex* word_;
  robust_list_head list_;
  std::uint32_t held_ = raw(own_thread()) | FUTEX_WAITERS;
};

}  // namespace sideband::detail
