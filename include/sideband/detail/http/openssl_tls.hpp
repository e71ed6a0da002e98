#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>
#include <utility>

#include "sideband/detail/http/openssl_lock.hpp"
#include "sideband/detail/http/tls.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

struct OpenSslDeleter {
  void operator()(SSL_CTX* context) const {
    if (const OpenSslLock lock; lock) ::SSL_CTX_free(context);
  }
  void operator()(SSL* session) const {
    if (const OpenSslLock lock; lock) ::SSL_free(session);
  }
};

/// OpenSSL reads and writes only memory, and we move the bytes. That way the socket's deadlines and
/// io_uring apply to TLS too.
class OpenSslSession final : public TlsSession {
 public:
  explicit OpenSslSession(std::unique_ptr<SSL, OpenSslDeleter> session) noexcept
      : session_{std::move(session)} {}

  Result<void> handshake(Socket& socket, Instant deadline) override {
    const auto done =
        call_until_done(socket, deadline, [&] { return ::SSL_connect(session_.get()); });
    if (!done) return done.error();
    if (*done == 0)
      return Error{"TLS: the server closed the connection; does it speak https?", ECONNRESET};
    return {};
  }

  Result<void> send(Socket& socket, Bytes bytes, Instant deadline) override {
    while (!bytes.empty()) {
      const Bytes piece = bytes.substr(0, 65536);
      const auto sent = call_until_done(socket, deadline, [&] {
        return ::SSL_write(session_.get(), piece.data(), static_cast<int>(piece.size()));
      });
      if (!sent || *sent == 0) return sent ? system_error("send", EPIPE) : sent.error();
      bytes.remove_prefix(*sent);
    }
    return {};
  }

  Result<Bytes> receive(Socket& socket, Instant deadline) override {
    const auto got = call_until_done(socket, deadline, [&] {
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

  /// Gives `input` to OpenSSL, makes the call once, and collects what OpenSSL wants sent.
  template <class Call>
  Result<Step> step(Bytes input, Call call) {
    const OpenSslLock lock;
    if (!lock) return lock.failure("TLS");
    SSL* const session = session_.get();
    if (!input.empty())
      ::BIO_write(::SSL_get_rbio(session), input.data(), static_cast<int>(input.size()));
    Step step{call(), false, {}};
    const int state = ::SSL_get_error(session, step.count);
    step.needs_input = state == SSL_ERROR_WANT_READ;
    if (step.count <= 0 && !step.needs_input && state != SSL_ERROR_ZERO_RETURN) {
      const long verified = ::SSL_get_verify_result(session);
      if (verified == X509_V_OK) return lock.failure("TLS");
      return Error{concat("the server's certificate is refused: ",
                          ::X509_verify_cert_error_string(verified)),
                   EPROTO};
    }
    step.output.resize(::BIO_ctrl_pending(::SSL_get_wbio(session)));
    ::BIO_read(::SSL_get_wbio(session), step.output.data(), static_cast<int>(step.output.size()));
    return step;
  }

  /// Repeats `call` until it needs no more input. Returns its count, or 0 if the other side closed.
  template <class Call>
  Result<std::size_t> call_until_done(Socket& socket, Instant deadline, Call call) {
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

  std::unique_ptr<SSL, OpenSslDeleter> session_;
  std::string buffer_ = std::string(16384, '\0');
};

class OpenSslContext final : public TlsContext {
 public:
  explicit OpenSslContext(TlsFiles files) noexcept : files_{std::move(files)} {}

  Result<void> refresh() override {
    std::string version;
    for (const std::string* path : {&files_.ca, &files_.cert, &files_.key}) {
      if (!path->empty()) version += file_version(*path);
    }
    if (context_ && version == version_) return {};
    std::unique_ptr<SSL_CTX, OpenSslDeleter> context;
    if (auto loaded = load(context); !loaded) return context_ ? Result<void>{} : loaded;
    context_ = std::move(context);
    version_ = version;
    return {};
  }

  Result<std::unique_ptr<TlsSession>> open(const std::string& host) override {
    if (const auto loaded = refresh(); !loaded) return loaded.error();
    std::unique_ptr<SSL, OpenSslDeleter> session;
    if (const auto made = make_session(host, session); !made) return made.error();
    return std::unique_ptr<TlsSession>{new OpenSslSession{std::move(session)}};
  }

 private:
  // The caller owns the object that these two make, even if they fail: freeing it takes the lock,
  // which they hold.

  Result<void> load(std::unique_ptr<SSL_CTX, OpenSslDeleter>& owner) const {
    const OpenSslLock lock;
    if (lock) owner.reset(::SSL_CTX_new(::TLS_client_method()));
    SSL_CTX* const context = owner.get();
    if (context == nullptr) return lock.failure("TLS");
    ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    // OpenSSL would ask for an encrypted key's password on the application's terminal.
    ::SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
    const int trusted = files_.ca.empty()
                            ? ::SSL_CTX_set_default_verify_paths(context)
                            : ::SSL_CTX_load_verify_locations(context, files_.ca.c_str(), nullptr);
    if (trusted != 1) return lock.failure(concat("reading CAs in PEM form from ", files_.ca));
    if (files_.cert.empty()) return {};
    if (::SSL_CTX_use_certificate_chain_file(context, files_.cert.c_str()) != 1) {
      return lock.failure(concat("reading a certificate in PEM form from ", files_.cert));
    }
    if (::SSL_CTX_use_PrivateKey_file(context, files_.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
        ::SSL_CTX_check_private_key(context) != 1) {
      return lock.failure(concat("reading the certificate's unencrypted key from ", files_.key));
    }
    return {};
  }

  Result<void> make_session(std::string host, std::unique_ptr<SSL, OpenSslDeleter>& owner) const {
    const OpenSslLock lock;
    if (lock) owner.reset(::SSL_new(context_.get()));
    SSL* const session = owner.get();
    if (session == nullptr) return lock.failure("TLS");
    ::SSL_set_bio(session, ::BIO_new(::BIO_s_mem()), ::BIO_new(::BIO_s_mem()));
    if (host.ends_with('.')) host.pop_back();
    const bool expects_host =
        address_bytes(host).empty()
            ? ::SSL_set1_host(session, host.c_str()) == 1 &&
                  SSL_set_tlsext_host_name(session, host.data()) == 1
            : ::X509_VERIFY_PARAM_set1_ip_asc(::SSL_get0_param(session), host.c_str()) == 1;
    if (!expects_host || ::SSL_get_rbio(session) == nullptr || ::SSL_get_wbio(session) == nullptr) {
      return lock.failure("TLS");
    }
    return {};
  }

  TlsFiles files_;
  std::string version_;
  std::unique_ptr<SSL_CTX, OpenSslDeleter> context_;
};

// NOLINTNEXTLINE(misc-definitions-in-headers): it is weak, so the linker takes any one copy.
[[gnu::weak]] std::unique_ptr<TlsContext> make_openssl_context(const TlsFiles& files) {
  OpenSslLock::initialize();
  return std::unique_ptr<TlsContext>{new OpenSslContext{files}};
}

}  // namespace sideband::detail
