#pragma once

#include <httplib.h>
#include <openssl/ssl.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// A client's connection, as cpp-httplib reads it. The library's own would read headers without
/// end, and wait for ever on a client that sends a byte now and then.
class Connection final : public httplib::Stream {
 public:
  /// It closes `fd`. `tls` may be null. Every wait ends early once `stopping` is true.
  Connection(int fd, SSL_CTX* tls, std::function<bool()> stopping);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override;

  /// Waits for the first byte of a request, until `leave` is true or for half a minute.
  bool await_request(const std::function<bool()>& leave);

  /// Limits what is read from now on.
  void allow(std::size_t bytes, Nanos time);

  /// Whether exactly the allowed bytes were read.
  [[nodiscard]] bool consumed() const noexcept { return allowance_ == 0; }

  /// Lets a client that is still sending read our answer, which closing at once would destroy.
  void linger();

  [[nodiscard]] bool is_readable() const override { return true; }
  [[nodiscard]] bool is_writable() const override { return true; }
  ssize_t read(char* into, std::size_t size) override;
  ssize_t write(const char* bytes, std::size_t size) override;
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  [[nodiscard]] socket_t socket() const override { return fd_; }

 private:
  [[nodiscard]] bool wait(short events, Instant deadline, const std::function<bool()>& leave) const;
  ssize_t transfer(short events, Instant deadline, const std::function<ssize_t()>& call);

  int fd_;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
  bool wants_tls_;
  std::function<bool()> stopping_;
  std::string buffer_ = std::string(16384, '\0');
  Bytes unread_;
  std::size_t allowance_ = 0;
  Instant deadline_;
};

}  // namespace sideband::tool
