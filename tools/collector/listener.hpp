#pragma once

#include <httplib.h>

#include <atomic>
#include <memory>
#include <string>

#include "collector/connection.hpp"
#include "sideband/detail/config/url.hpp"
#include "sideband/detail/http/route.hpp"

namespace sideband::tool {

/// cpp-httplib's server, with limits on every connection. Routes are added to it as usual.
class Listener final : public httplib::Server {
 public:
  Listener();

  /// Here `files.ca` holds the CAs whose client certificates are required, if any are.
  Result<void> use_tls(const TlsFiles& files);

  /// Returns the port, which is the kernel's choice for 0.
  Result<Port> bind(const std::string& host, Port port);

  /// Makes `listen_after_bind` return, once the requests that have been read are answered.
  void shut_down();

  /// For a handler: lets it read the request's body. Unless it reads all of it, or there is none,
  /// the connection is closed after the answer.
  static void expect_body(std::size_t bytes);

 private:
  class Workers;

  bool process_and_close_socket(socket_t socket) override;

  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> tls_{nullptr, &::SSL_CTX_free};
  std::atomic<bool> stopping_{false};
  std::atomic<int> connections_{0};  ///< Also those that wait for a thread.
};

}  // namespace sideband::tool
