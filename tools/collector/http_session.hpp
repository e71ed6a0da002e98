#pragma once

#include <atomic>
#include <functional>

#include "collector/connection.hpp"
#include "sideband/detail/http/message.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Reads the request's body, which has a `content_length`, and passes it to `take` piece by piece
/// for as long as that returns true. The result is whether all of it was taken.
using BodyReader = std::function<bool(const std::function<bool(Bytes)>& take)>;

/// No byte of a body is read until the handler asks for it, so the headers alone can refuse a
/// request. If any of the body is left unread, the connection is closed after the response.
using HttpHandler = std::function<HttpResponse(const HttpRequest&, const BodyReader&)>;

/// Answers a connection's requests until the client leaves, breaks a limit or is interrupted.
/// While `crowded` is set, it closes the connection after a response, so that a waiting client gets
/// its turn. docs/collector.md lists the limits.
void serve_connection(Connection& connection, const HttpHandler& handler,
                      const std::atomic<bool>& crowded);

}  // namespace sideband::tool
