#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <string>
#include <utility>

#include "sideband/detail/core/io_backend.hpp"
#include "sideband/detail/http/cancellable_wait.hpp"
#include "sideband/detail/http/resolver.hpp"

namespace sideband::detail {

/// A TCP connection on which every call has a deadline. It raises no SIGPIPE. For one thread.
class Socket {
 public:
  static Result<Socket> connect(const SocketAddress& address, IoBackend& io,
                                const CancellableWait& wait, Instant deadline) {
    // Through io_uring a blocking socket blocks no thread, and older kernels would answer EAGAIN
    // for a non-blocking one.
    const int flags = SOCK_STREAM | SOCK_CLOEXEC | (io.uring() != nullptr ? 0 : SOCK_NONBLOCK);
    auto fd = Descriptor::adopt(::socket(address.storage.ss_family, flags, 0), "socket");
    if (!fd) return fd.error();
    const int on = 1;
    ::setsockopt(fd->get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

    Socket socket{std::move(*fd), io, wait};
    const long outcome = socket.perform(
        POLLOUT, deadline,
        [&](io_uring_sqe* request, int number) {
          ::io_uring_prep_connect(request, number, address.get(), address.size);
        },
        // On a non-blocking socket, a second `connect` reports how the first one ended.
        [&](int number) { return ::connect(number, address.get(), address.size); });
    if (outcome < 0 && outcome != -EISCONN) return failure("connect", outcome);
    return socket;
  }

  Result<void> send(Bytes bytes, Instant deadline) {
    while (!bytes.empty()) {
      const long sent = perform(
          POLLOUT, deadline,
          [&](io_uring_sqe* request, int fd) {
            ::io_uring_prep_send(request, fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
          },
          [&](int fd) {
            return ::send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
          });
      if (sent <= 0) return failure("send", sent < 0 ? sent : -EIO);
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    }
    return {};
  }

  /// Some bytes, valid until the next call; none if the other side has closed.
  Result<Bytes> receive(Instant deadline) {
    const long got = perform(
        POLLIN, deadline,
        [&](io_uring_sqe* request, int fd) {
          ::io_uring_prep_recv(request, fd, buffer_.data(), buffer_.size(), 0);
        },
        [&](int fd) { return ::recv(fd, buffer_.data(), buffer_.size(), MSG_DONTWAIT); });
    if (got < 0) return failure("receive", got);
    return Bytes{buffer_.data(), static_cast<std::size_t>(got)};
  }

  /// False if the other side has closed, or has sent bytes that no request asked for.
  [[nodiscard]] bool is_idle() const noexcept {
    pollfd watched{fd_.get(), POLLIN, 0};
    return watched.fd >= 0 && ::poll(&watched, 1, 0) == 0;
  }

 private:
  Socket(Descriptor fd, IoBackend& io, const CancellableWait& wait)
      : fd_{std::move(fd)}, io_{&io}, wait_{&wait} {}

  static Error failure(std::string_view what, long outcome) {
    return system_error(what, static_cast<int>(-outcome));
  }

  /// Does one operation: with `prepare` if there is an io_uring, and otherwise with `call`. Returns
  /// a count, or a negated `errno`.
  template <class Prepare, class Call>
  long perform(short events, Instant deadline, Prepare prepare, Call call) {
    if (now() >= wait_->limit(deadline)) return -ETIMEDOUT;
    if (Uring* const uring = io_->uring()) {
      const auto result =
          uring->perform([&](io_uring_sqe* request) { prepare(request, fd_.get()); },
                         [&](int ring) { return wait_->wait(ring, POLLIN, deadline); });
      if (result) return *result;
      ::shutdown(fd_.get(), SHUT_RDWR);  // Ends the request, if it is still in flight.
      io_->fall_back(result.error());
      return -ECONNABORTED;
    }
    for (;;) {
      const long outcome = call(fd_.get());
      if (outcome >= 0) return outcome;
      if (errno != EAGAIN && errno != EINPROGRESS && errno != EALREADY && errno != EINTR)
        return -errno;
      if (!wait_->wait(fd_.get(), events, deadline)) return -ETIMEDOUT;
    }
  }

  Descriptor fd_;
  IoBackend* io_;
  const CancellableWait* wait_;
  std::string buffer_ = std::string(16384, '\0');
};

}  // namespace sideband::detail
