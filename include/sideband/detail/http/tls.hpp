#pragma once

#include <memory>
#include <string>
#include <utility>

#include "sideband/detail/http/openssl_use.hpp"
#include "sideband/detail/http/route.hpp"
#include "sideband/detail/http/socket.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

#ifdef SIDEBAND_WITH_OPENSSL

struct FreeTls {
  void operator()(SSL_CTX* context) const {
    if (const OpenSslUse use; use) ::SSL_CTX_free(context);
  }
  void operator()(SSL* session) const {
    if (const OpenSslUse use; use) ::SSL_free(session);
  }
};

/// TLS on top of a `Socket`. OpenSSL sees only memory, so the socket's deadlines and io_uring
/// apply.
class TlsSession {
 public:
  explicit TlsSession(std::unique_ptr<SSL, FreeTls> session) noexcept
      : session_{std::move(session)} {}

  Result<void> handshake(Socket& socket, Instant deadline) {
    const auto done = drive(socket, deadline, [&] { return ::SSL_connect(session_.get()); });
    if (!done) return done.error();
    if (*done == 0)
      return Error{"TLS: the server closed the connection; does it speak https?", ECONNRESET};
    return {};
  }

  Result<void> send(Socket& socket, Bytes bytes, Instant deadline) {
    while (!bytes.empty()) {
      const Bytes piece = bytes.substr(0, 65536);
      const auto sent = drive(socket, deadline, [&] {
        return ::SSL_write(session_.get(), piece.data(), static_cast<int>(piece.size()));
      });
      if (!sent || *sent == 0) return sent ? system_error("send", EPIPE) : sent.error();
      bytes.remove_prefix(*sent);
    }
    return {};
  }

  Result<Bytes> receive(Socket& socket, Instant deadline) {
    const auto got = drive(socket, deadline, [&] {
      return ::SSL_read(session_.get(), buffer_.data(), static_cast<int>(buffer_.size()));
    });
    if (!got) return got.error();
    return Bytes{buffer_.data(), *got};
  }

 private:
  struct Step {
    int count = 0;
    bool needs_input = false;
    std::string output;
  };

  template <class Call>
  Result<Step> step(Bytes input, Call call) {
    const OpenSslUse use;
    if (!use) return use.failure("TLS");
    SSL* const session = session_.get();
    if (!input.empty())
      ::BIO_write(::SSL_get_rbio(session), input.data(), static_cast<int>(input.size()));
    Step step{call(), false, {}};
    const int state = ::SSL_get_error(session, step.count);
    step.needs_input = state == SSL_ERROR_WANT_READ;
    if (step.count <= 0 && !step.needs_input && state != SSL_ERROR_ZERO_RETURN) {
      const long verdict = ::SSL_get_verify_result(session);
      if (verdict == X509_V_OK) return use.failure("TLS");
      return Error{
          concat("the server's certificate is refused: ", ::X509_verify_cert_error_string(verdict)),
          EPROTO};
    }
    step.output.resize(::BIO_ctrl_pending(::SSL_get_wbio(session)));
    ::BIO_read(::SSL_get_wbio(session), step.output.data(), static_cast<int>(step.output.size()));
    return step;
  }

  /// What `call` returns once it has the input that it needs; 0 if the other side has closed.
  template <class Call>
  Result<std::size_t> drive(Socket& socket, Instant deadline, Call call) {
    for (Bytes input;;) {
      const auto done = step(input, call);
      if (!done) return done.error();
      if (const auto sent = socket.send(done->output, deadline); !sent) return sent.error();
      if (!done->needs_input) return static_cast<std::size_t>(done->count > 0 ? done->count : 0);
      const auto received = socket.receive(deadline);
      if (!received) return received.error();
      if (received->empty()) return std::size_t{0};
      input = *received;
    }
  }

  std::unique_ptr<SSL, FreeTls> session_;
  std::string buffer_ = std::string(16384, '\0');
};

/// The certificates that we trust and present. For one thread.
class TlsContext {
 public:
  static Result<void> prepare() {
    OpenSslUse::prepare();
    return {};
  }

  explicit TlsContext(TlsFiles files) noexcept : files_{std::move(files)} {}

  /// Reads the files if they are new or have changed. If that fails, earlier ones stay in use.
  Result<void> refresh() {
    std::string version;
    for (const std::string* path : {&files_.ca, &files_.cert, &files_.key}) {
      if (!path->empty()) version += file_version(*path);
    }
    if (context_ && version == version_) return {};
    std::unique_ptr<SSL_CTX, FreeTls> fresh;
    if (auto loaded = load(fresh); !loaded) return context_ ? Result<void>{} : loaded;
    context_ = std::move(fresh);
    version_ = version;
    return {};
  }

  /// The session accepts only a certificate for `host`.
  Result<TlsSession> open(const std::string& host) {
    if (const auto fresh = refresh(); !fresh) return fresh.error();
    std::unique_ptr<SSL, FreeTls> session;
    if (const auto made = make_session(host, session); !made) return made.error();
    return TlsSession{std::move(session)};
  }

 private:
  // These two fill in an argument, since freeing it takes the lock that they hold.

  Result<void> load(std::unique_ptr<SSL_CTX, FreeTls>& owner) const {
    const OpenSslUse use;
    if (use) owner.reset(::SSL_CTX_new(::TLS_client_method()));
    SSL_CTX* const context = owner.get();
    if (context == nullptr) return use.failure("TLS");
    ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    ::SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, nullptr);
    // OpenSSL would ask for an encrypted key's password on the host's terminal.
    ::SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
    const int trusted = files_.ca.empty()
                            ? ::SSL_CTX_set_default_verify_paths(context)
                            : ::SSL_CTX_load_verify_locations(context, files_.ca.c_str(), nullptr);
    if (trusted != 1) return use.failure(concat("reading CAs in PEM form from ", files_.ca));
    if (files_.cert.empty()) return {};
    if (::SSL_CTX_use_certificate_chain_file(context, files_.cert.c_str()) != 1) {
      return use.failure(concat("reading a certificate in PEM form from ", files_.cert));
    }
    if (::SSL_CTX_use_PrivateKey_file(context, files_.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
        ::SSL_CTX_check_private_key(context) != 1) {
      return use.failure(concat("reading the certificate's unencrypted key from ", files_.key));
    }
    return {};
  }

  Result<void> make_session(std::string host, std::unique_ptr<SSL, FreeTls>& owner) const {
    const OpenSslUse use;
    if (use) owner.reset(::SSL_new(context_.get()));
    SSL* const session = owner.get();
    if (session == nullptr) return use.failure("TLS");
    ::SSL_set_bio(session, ::BIO_new(::BIO_s_mem()), ::BIO_new(::BIO_s_mem()));
    if (host.ends_with('.')) host.pop_back();
    const bool expects_host =
        address_bytes(host).empty()
            ? ::SSL_set1_host(session, host.c_str()) == 1 &&
                  ::SSL_ctrl(session, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                             host.data()) == 1
            : ::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(session), host.c_str()) == 1;
    if (!expects_host || ::SSL_get_rbio(session) == nullptr || ::SSL_get_wbio(session) == nullptr) {
      return use.failure("TLS");
    }
    return {};
  }

  TlsFiles files_;
  std::string version_;
  std::unique_ptr<SSL_CTX, FreeTls> context_;
};

#else

/// Stands in for both classes, and refuses everything.
class NoTls {
 public:
  static Result<void> prepare() {
    return Error{
        "https needs OpenSSL, and this program's agent was built without it; install "
        "libssl-dev and rebuild it",
        EPROTONOSUPPORT};
  }

  explicit NoTls(const TlsFiles& /*files*/) noexcept {}

  Result<void> refresh() const { return refusal_; }
  Result<NoTls> open(const std::string& /*host*/) const { return refusal_; }
  Result<void> handshake(Socket& /*socket*/, Instant /*deadline*/) const { return refusal_; }
  Result<void> send(Socket& /*socket*/, Bytes /*bytes*/, Instant /*deadline*/) const {
    return refusal_;
  }
  Result<Bytes> receive(Socket& /*socket*/, Instant /*deadline*/) const { return refusal_; }

 private:
  Error refusal_ = prepare().error();
};

using TlsContext = NoTls;
using TlsSession = NoTls;

#endif

}  // namespace sideband::detail
