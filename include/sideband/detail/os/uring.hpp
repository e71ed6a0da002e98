#pragma once

// liburing includes <linux/fs.h>, whose macros break ConcurrentQueue and applications' code.
#pragma push_macro("BLOCK_SIZE")
#pragma push_macro("BLOCK_SIZE_BITS")
#undef BLOCK_SIZE
#undef BLOCK_SIZE_BITS
#include <liburing.h>
#undef BLOCK_SIZE
#undef BLOCK_SIZE_BITS
#pragma pop_macro("BLOCK_SIZE_BITS")
#pragma pop_macro("BLOCK_SIZE")

#include <cerrno>
#include <cstdint>
#include <memory>
#include <utility>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/fatal_calls.hpp"
#include "sideband/detail/os/fork_lock.hpp"
#include "sideband/detail/os/result.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// An io_uring with one request in flight. One agent thread creates, uses and destroys it.
/// Completions interrupt the submitting thread's system calls, which an application thread would
/// notice.
class Uring {
 public:
  static Result<Uring> create() {
    if (!may_call(SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register))
      return system_error("io_uring_setup", EPERM);
    auto memory = std::make_unique<io_uring>();
    if (const int code = open(*memory); code < 0) return system_error("io_uring_setup", -code);
    Uring uring{memory.release()};
    // A seccomp filter may allow io_uring_setup but deny io_uring_enter, so try a request.
    ::io_uring_prep_nop(::io_uring_get_sqe(uring.ring_.get()));
    if (const auto probe = uring.complete(); !probe) return probe.error();
    return uring;
  }

  /// The write's own result: a count, or a negated `errno`. An error means that the ring failed.
  Result<int> write(int fd, Bytes bytes, std::uint64_t offset) {
    ::io_uring_prep_write(::io_uring_get_sqe(ring_.get()), fd, bytes.data(),
                          static_cast<unsigned>(bytes.size()), offset);
    return complete();
  }

  /// A request that may wait for long. `wait(fd)` sleeps until the ring's descriptor is readable,
  /// or returns false to have the request cancelled, which gives `-ETIMEDOUT`.
  template <class Prepare, class Wait>
  Result<int> perform(Prepare prepare, Wait wait) {
    io_uring_sqe* const request = ::io_uring_get_sqe(ring_.get());
    prepare(request);
    ::io_uring_sqe_set_data64(request, kAwaited);
    if (const int code = ::io_uring_submit(ring_.get()); code <= 0) {
      return system_error("io_uring_enter", code < 0 ? -code : EAGAIN);
    }
    while (::io_uring_cq_ready(ring_.get()) == 0) {
      if (!wait(ring_->ring_fd)) return cancel();
    }
    return complete();
  }

 private:
  static constexpr std::uint64_t kAwaited = 1;

  struct Close {
    void operator()(io_uring* ring) const noexcept {
      ::io_uring_queue_exit(ring);
      std::default_delete<io_uring>{}(ring);
    }
  };

  explicit Uring(io_uring* ring) noexcept : ring_{ring} {}

  static int open(io_uring& ring) {
    const KernelMappingLock lock;
    const int code = lock ? ::io_uring_queue_init(2, &ring, 0) : -EBUSY;
    if (code == 0) ::io_uring_ring_dontfork(&ring);
    return code;
  }

  /// Waits for both the request and its cancellation. Until then the kernel may use the buffers.
  Result<int> cancel() {
    io_uring_sqe* const request = ::io_uring_get_sqe(ring_.get());
    ::io_uring_prep_cancel64(request, kAwaited, 0);
    ::io_uring_sqe_set_data64(request, 0);
    for (int pending = 2; pending > 0; --pending) {
      if (const auto completed = complete(); !completed) return completed.error();
    }
    return -ETIMEDOUT;
  }

  Result<int> complete() {
    io_uring_cqe* completion = nullptr;
    while (::io_uring_peek_cqe(ring_.get(), &completion) != 0) {
      const int code = ::io_uring_submit_and_wait(ring_.get(), 1);
      if (code < 0 && code != -EINTR) return system_error("io_uring_enter", -code);
    }
    const int result = completion->res;
    ::io_uring_cqe_seen(ring_.get(), completion);
    return result;
  }

  std::unique_ptr<io_uring, Close> ring_;
};

}  // namespace sideband::detail
