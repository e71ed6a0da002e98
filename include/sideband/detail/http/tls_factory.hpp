#pragma once

#include <memory>

#include "sideband/detail/http/tls.hpp"

#ifdef SIDEBAND_WITH_OPENSSL
#include "sideband/detail/http/openssl_tls.hpp"
#endif

namespace sideband::detail {

/// Reads no file yet. Make the first call on one of the application's threads, since it initializes
/// OpenSSL.
inline Result<std::unique_ptr<TlsContext>> make_tls_context(const TlsFiles& files) {
  if (auto* make = &make_openssl_context) return make(files);
  return Error{
      "https needs OpenSSL, and this program's agent was built without it; install "
      "libssl-dev and rebuild it",
      EPROTONOSUPPORT};
}

}  // namespace sideband::detail
