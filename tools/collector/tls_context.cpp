#include "collector/tls_context.hpp"

#include "sideband/detail/http/openssl_error.hpp"

namespace sideband::tool {

Result<ServerTlsContext> load_server_tls(const TlsFiles& files) {
  ServerTlsContext owner{::SSL_CTX_new(::TLS_server_method())};
  SSL_CTX* const context = owner.get();
  if (context == nullptr) return openssl_error("TLS");
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  ::SSL_CTX_set_num_tickets(context, 0);
  if (::SSL_CTX_use_certificate_chain_file(context, files.cert.c_str()) != 1) {
    return openssl_error(concat("reading a certificate in PEM form from ", files.cert));
  }
  if (::SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      ::SSL_CTX_check_private_key(context) != 1) {
    return openssl_error(concat("reading the certificate's key from ", files.key));
  }
  if (files.ca.empty()) return owner;
  ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  if (::SSL_CTX_load_verify_locations(context, files.ca.c_str(), nullptr) == 1) return owner;
  return openssl_error(concat("reading CAs in PEM form from ", files.ca));
}

}  // namespace sideband::tool
