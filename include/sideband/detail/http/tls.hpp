#pragma once

#include <memory>
#include <string>

#include "sideband/detail/http/route.hpp"
#include "sideband/detail/http/socket.hpp"

// The source files of one program may differ in SIDEBAND_WITH_OPENSSL. So the HTTP client reaches
// TLS only through these interfaces, which the macro does not change.

namespace sideband::detail {

/// TLS on top of one `Socket`, which every call is given. For one thread.
class TlsSession {
 public:
  virtual ~TlsSession() = default;

  virtual Result<void> handshake(Socket& socket, Instant deadline) = 0;
  virtual Result<void> send(Socket& socket, Bytes bytes, Instant deadline) = 0;
  /// Some bytes, valid until the next call; none if the other side has closed.
  virtual Result<Bytes> receive(Socket& socket, Instant deadline) = 0;
};

/// The certificates that we trust and present. For one thread.
class TlsContext {
 public:
  virtual ~TlsContext() = default;

  /// Reads the files if they are new or have changed. If that fails, earlier ones stay in use.
  virtual Result<void> refresh() = 0;
  /// The session accepts only a certificate for `host`.
  virtual Result<std::unique_ptr<TlsSession>> open(const std::string& host) = 0;
};

/// Only source files with SIDEBAND_WITH_OPENSSL define this. Its address is null if the executable
/// or shared library that this code is linked into has no such file. Call `make_tls_context`.
[[gnu::weak, gnu::visibility("hidden")]] std::unique_ptr<TlsContext> make_openssl_context(
    const TlsFiles& files);

}  // namespace sideband::detail
