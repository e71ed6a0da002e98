#include "collector/connection.hpp"

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <utility>

namespace sideband::tool {

Connection::Connection(Descriptor socket, SSL_CTX* tls)
    : socket_{std::move(socket)},
      fd_{socket_.get()},
      tls_{tls != nullptr ? ::SSL_new(tls) : nullptr, &::SSL_free} {
  if (tls == nullptr) return;
  if (!tls_ || ::SSL_set_fd(tls_.get(), fd_) != 1) {
    interrupt();  // It must not be served without TLS.
    return;
  }
  ::SSL_set_accept_state(tls_.get());  // The first read makes the handshake.
}

void Connection::interrupt() noexcept {
  interrupted_ = true;
  ::shutdown(fd_, SHUT_RD);  // This wakes `poll`.
}

bool Connection::wait(short events, Instant deadline) {
  pollfd watched{fd_, events, 0};
  waiting_since_ = now();
  int ready = 0;
  do {
    const Nanos left = deadline - now();
    const timespec limit = to_timespec(left);
    ready = left > Nanos{} ? ::ppoll(&watched, 1, &limit, nullptr) : 0;
  } while (ready < 0 && errno == EINTR);
  waiting_since_ = Instant::max();
  return ready > 0 && (events == POLLOUT || !interrupted_);
}

bool Connection::wait_for_data(Instant deadline) {
  if (interrupted_) return false;
  return !unread_.empty() || (tls_ && ::SSL_pending(tls_.get()) > 0) || wait(POLLIN, deadline);
}

std::size_t Connection::transfer(short events, Instant deadline,
                                 const std::function<ssize_t()>& call) {
  for (;;) {
    if (tls_) ::ERR_clear_error();
    const ssize_t count = call();
    if (count > 0) return static_cast<std::size_t>(count);
    if (tls_) {
      const int state = ::SSL_get_error(tls_.get(), static_cast<int>(count));
      if (state != SSL_ERROR_WANT_READ && state != SSL_ERROR_WANT_WRITE) return 0;
      events = state == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      return 0;
    }
    if (!wait(events, deadline)) return 0;
  }
}

Bytes Connection::peek(Instant deadline) {
  if (!unread_.empty() || interrupted_) return unread_;
  const std::size_t count = transfer(POLLIN, deadline, [&]() -> ssize_t {
    if (tls_) return ::SSL_read(tls_.get(), buffer_.data(), static_cast<int>(buffer_.size()));
    return ::recv(fd_, buffer_.data(), buffer_.size(), 0);
  });
  unread_ = {buffer_.data(), count};
  return unread_;
}

bool Connection::write(Bytes bytes, Instant deadline) {
  while (!bytes.empty()) {
    const std::size_t count = transfer(POLLOUT, deadline, [&]() -> ssize_t {
      if (tls_) return ::SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()));
      return ::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    });
    if (count == 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

void Connection::close_gracefully() {
  ::shutdown(fd_, SHUT_WR);
  const Instant end = now() + std::chrono::milliseconds{500};
  while (wait(POLLIN, end) && ::recv(fd_, buffer_.data(), buffer_.size(), 0) > 0) {
  }
}

}  // namespace sideband::tool
