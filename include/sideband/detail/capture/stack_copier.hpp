#pragma once

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/readable.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Copies the calling thread's stack in a signal handler, without faulting.
class StackCopier {
 public:
  /// How many bytes lie between `sp` and the end of the thread's own stack, or a little more. Empty
  /// for another stack, and for one that is too deep to copy.
  [[nodiscard]] std::optional<std::size_t> depth(std::uint64_t sp) const noexcept {
    // On x86-64, the thread-local data lies between the stack and glibc's descriptor of the thread.
    const std::size_t data =
        arch::kLinkRegister ? 0 : std::max(thread_local_bytes(), 3 * kPage) - 3 * kPage;
    for (const std::uint64_t top : {main_stack_top_, ::pthread_self() - data}) {
      if (sp < top && top - sp <= kMaxStackBytes) return top - sp;
    }
    return std::nullopt;
  }

  /// Follows frame pointers, and returns how many return addresses it has stored.
  static std::size_t follow_chain(std::uint64_t frame_pointer,
                                  std::span<std::uint64_t> into) noexcept {
    std::array<std::uint64_t, 2> record{frame_pointer, 0};
    std::size_t count = 0;
    while (count < into.size() && record[0] != 0 &&
           read(record[0], {reinterpret_cast<char*>(record.data()), sizeof record}) ==
               sizeof record)
      into[count++] = record[1];
    return count;
  }

  /// Returns how many bytes it has copied, from `sp` up.
  [[nodiscard]] std::size_t copy(std::uint64_t sp, std::span<char> into) const noexcept {
    const ssize_t copied = read(sp, into);
    if (copied >= 0) return static_cast<std::size_t>(copied);

    // A sandbox denies that call. Another thread could unmap what lies above this stack, so read
    // only up to its top. glibc keeps the descriptor of a thread that it started there. A guard
    // page lies below each stack, so an unbroken range up to its top is inside it.
    for (const std::uint64_t top :
         {own_thread() != own_process() ? ::pthread_self() : 0, main_stack_top_}) {
      if (sp < top && top - sp <= kMaxStackBytes && is_readable(sp, top))
        return copy_words(sp, into.first(std::min(into.size(), top - sp)));
    }
    // This is a fiber's or a signal's stack, or a very deep one.
    const std::uint64_t rest_of_page = kPage - sp % kPage;
    return is_readable(sp, sp + 1) ? copy_words(sp, into.first(std::min(into.size(), rest_of_page)))
                                   : 0;
  }

  /// The same for an `sp` that is surely in use. The main thread's stack then needs no system call,
  /// since the kernel maps nothing else near it.
  [[nodiscard]] std::size_t copy_from_call(std::uint64_t sp, std::span<char> into) const noexcept {
    if (sp >= main_stack_top_ || main_stack_top_ - sp > kMaxStackBytes) return copy(sp, into);
    return copy_words(sp, into.first(std::min(into.size(), main_stack_top_ - sp)));
  }

 private:
  static constexpr std::uint64_t kPage = 4096;  ///< No page is smaller.

  static ssize_t read(std::uint64_t address, std::span<char> into) noexcept {
    const iovec local{into.data(), into.size()};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is a register's value.
    const iovec remote{reinterpret_cast<void*>(address), into.size()};
    return try_call(SYS_process_vm_readv, raw(own_thread()), &local, 1UL, &remote, 1UL, 0UL);
  }

  /// Not by `memcpy`, since a sanitizer would object to reading between the stack's variables.
  __attribute__((no_sanitize("address", "thread", "alignment"))) static std::size_t copy_words(
      std::uint64_t from, std::span<char> into) noexcept {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is a register's value.
    const auto* const source = reinterpret_cast<const volatile std::uint64_t*>(from);
    auto* const target = reinterpret_cast<std::uint64_t*>(into.data());
    const std::size_t words = into.size() / 8;
    for (std::size_t index = 0; index < words; ++index) target[index] = source[index];
    return words * 8;
  }

  /// The kernel puts these random bytes above the main thread's first frame.
  std::uint64_t main_stack_top_ = ::getauxval(AT_RANDOM);
};

}  // namespace sideband::detail
