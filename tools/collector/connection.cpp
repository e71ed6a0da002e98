#include "collector/connection.hpp"

#include <fcntl.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace sideband::tool {

Connection::Connection(int fd, SSL_CTX* tls, std::function<bool()> stopping)
    : fd_{fd},
      tls_{tls != nullptr ? ::SSL_new(tls) : nullptr, &::SSL_free},
      wants_tls_{tls != nullptr},
      stopping_{std::move(stopping)} {
  ::fcntl(fd, F_SETFL, O_NONBLOCK);
  if (!tls_) return;
  ::SSL_set_fd(tls_.get(), fd);
  ::SSL_set_accept_state(tls_.get());  // The first read shakes hands.
}

Connection::~Connection() { ::close(fd_); }

bool Connection::wait(short events, Instant deadline, const std::function<bool()>& leave) const {
  constexpr int kSliceMillis = 100;
  pollfd watched{fd_, events, 0};
  while (now() < deadline) {
    if (::poll(&watched, 1, kSliceMillis) > 0) return true;
    if (leave()) break;
  }
  return false;
}

bool Connection::await_request(const std::function<bool()>& leave) {
  if (stopping_() || (wants_tls_ && !tls_)) return false;
  if (!unread_.empty() || (tls_ && ::SSL_pending(tls_.get()) > 0)) return true;
  return wait(POLLIN, now() + std::chrono::seconds{30}, [&] { return stopping_() || leave(); });
}

void Connection::allow(std::size_t bytes, Nanos time) {
  allowance_ = bytes;
  deadline_ = now() + time;
}

void Connection::linger() {
  ::shutdown(fd_, SHUT_WR);
  const Instant end = now() + std::chrono::milliseconds{500};
  while (wait(POLLIN, end, stopping_) && ::recv(fd_, buffer_.data(), buffer_.size(), 0) > 0) {
  }
}

ssize_t Connection::transfer(short events, Instant deadline, const std::function<ssize_t()>& call) {
  for (;;) {
    if (tls_) ::ERR_clear_error();
    const ssize_t count = call();
    if (count > 0) return count;
    if (tls_) {
      const int state = ::SSL_get_error(tls_.get(), static_cast<int>(count));
      if (state != SSL_ERROR_WANT_READ && state != SSL_ERROR_WANT_WRITE) return -1;
      events = state == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      return -1;
    }
    if (!wait(events, deadline, stopping_)) return -1;
  }
}

ssize_t Connection::read(char* into, std::size_t size) {
  if (allowance_ == 0) return -1;
  if (unread_.empty()) {
    if (stopping_()) return -1;
    const ssize_t got = transfer(POLLIN, deadline_, [&]() -> ssize_t {
      if (tls_) return ::SSL_read(tls_.get(), buffer_.data(), static_cast<int>(buffer_.size()));
      return ::recv(fd_, buffer_.data(), buffer_.size(), 0);
    });
    if (got < 0) return -1;
    unread_ = {buffer_.data(), static_cast<std::size_t>(got)};
  }
  const std::size_t count = unread_.copy(into, std::min(size, allowance_));
  unread_.remove_prefix(count);
  allowance_ -= count;
  return static_cast<ssize_t>(count);
}

ssize_t Connection::write(const char* bytes, std::size_t size) {
  return transfer(POLLOUT, now() + std::chrono::seconds{5}, [&]() -> ssize_t {
    if (tls_) return ::SSL_write(tls_.get(), bytes, static_cast<int>(size));
    return ::send(fd_, bytes, size, MSG_NOSIGNAL);
  });
}

}  // namespace sideband::tool
