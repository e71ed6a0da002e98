#pragma once

#include <openssl/ssl.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/descriptor.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// A client's connection, plain or over TLS. Every wait has a deadline.
///
/// One thread reads and writes. Any other may call `interrupt` and `waiting_since`.
class Connection {
 public:
  /// `socket` does not block. `tls` is null for a plain connection.
  Connection(Descriptor socket, SSL_CTX* tls);

  /// Waits for bytes, and returns them without consuming them. The result is empty at the end of
  /// the stream, on an error, at the deadline, or after `interrupt`.
  Bytes peek(Instant deadline);
  void consume(std::size_t count) noexcept { unread_.remove_prefix(count); }

  /// Waits until the client sends something, without starting a TLS handshake.
  bool wait_for_data(Instant deadline);

  bool write(Bytes bytes, Instant deadline);

  /// Ends our side, and then discards input for a short time. Closing a socket with unread input
  /// resets it, and a client that is still sending would lose our response.
  void close_gracefully();

  /// Makes the current read and all later ones fail. Writing still works.
  void interrupt() noexcept;

  /// When the current wait for the client began; `Instant::max()` if there is none, or after
  /// `interrupt`.
  [[nodiscard]] Instant waiting_since() const noexcept {
    return interrupted_ ? Instant::max() : waiting_since_.load();
  }

 private:
  bool wait(short events, Instant deadline);
  /// Repeats `call` until it moves some bytes, and returns their number; 0 on failure.
  std::size_t transfer(short events, Instant deadline, const std::function<ssize_t()>& call);

  Descriptor socket_;
  int fd_;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
  std::atomic<bool> interrupted_{false};
  std::atomic<Instant> waiting_since_{Instant::max()};
  std::array<char, 16384> buffer_{};
  Bytes unread_;  ///< In `buffer_`.
};

}  // namespace sideband::tool
