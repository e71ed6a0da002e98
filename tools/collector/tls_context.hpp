#pragma once

#include <openssl/ssl.h>

#include <memory>

#include "sideband/detail/http/route.hpp"
#include "util/console.hpp"

namespace sideband::tool {

struct FreeTlsContext {
  void operator()(SSL_CTX* context) const noexcept { ::SSL_CTX_free(context); }
};

using ServerTlsContext = std::unique_ptr<SSL_CTX, FreeTlsContext>;

/// If `files.ca` is not empty, clients need a certificate from one of its CAs.
Result<ServerTlsContext> load_server_tls(const TlsFiles& files);

}  // namespace sideband::tool
