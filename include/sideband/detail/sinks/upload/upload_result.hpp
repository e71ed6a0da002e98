#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/http/reply.hpp"
#include "sideband/detail/sinks/upload/batch_converter.hpp"
#include "sideband/detail/sinks/upload/destination.hpp"

namespace sideband::detail {

/// The result of sending one request once.
struct UploadResult {
  enum class Kind : std::uint8_t { accepted, retry, refused };

  Kind kind = Kind::accepted;
  Error cause = {};
  int status = 0;  ///< 0 if there was no reply.
  std::optional<Nanos> retry_after = {};
  bool sent = true;             ///< False if no connection could be made.
  bool wrong_settings = false;  ///< The URL or the credentials are at fault, not the batch.
};

inline std::string_view advice_for(int status) noexcept {
  if (status == 401 || status == 403) return "; check the credentials in SIDEBAND_HEADERS";
  if (status == 404 || status == 405 || status == 415)
    return "; check SIDEBAND_PROTOCOL and SIDEBAND_URL";
  if (status == 407) return "; check the proxy's credentials";
  return status >= 300 && status < 400 ? "; redirects are not followed, so correct SIDEBAND_URL"
                                       : "";
}

/// For what Pyroscope says.
inline std::string_view advice_for(std::string_view message) noexcept {
  return message.find("outside of ingestion window") != std::string_view::npos
             ? "; if the clocks are right, raise the server's -validation.reject-older-than"
             : "";
}

/// Its start and its end, where Pyroscope puts the reason.
inline std::string abridged(std::string_view message) {
  constexpr std::size_t kStart = 120;
  constexpr std::size_t kEnd = 360;
  std::string valid = valid_utf8(message);
  if (valid.size() <= kStart + kEnd) return valid;
  std::string_view end = std::string_view{valid}.substr(valid.size() - kEnd);
  while (utf8_length(end) == 0) end.remove_prefix(1);
  return concat(utf8_prefix(valid, kStart), " ... ", end);
}

/// What a reply means, by the rules of the destination's protocol.
inline UploadResult classify(const Destination& destination, const Reply& reply) {
  const Protocol& protocol = destination.protocol();
  const bool html = find_header(reply.headers, "content-type").starts_with("text/html");
  std::optional<std::string> rejection;
  if (reply.successful()) {
    if (html && !reply.body.empty()) {
      return {.kind = UploadResult::Kind::retry,
              .cause = {"the answer is a web page, perhaps to log in; check SIDEBAND_URL", EAGAIN},
              .status = reply.status,
              .wrong_settings = true};
    }
    if (protocol.rejection != nullptr) rejection = protocol.rejection(reply);
    if (!rejection) return {.status = reply.status};
  }

  std::string message;
  if (rejection) {
    message = *rejection;
  } else if (!html) {
    message = protocol.error_message != nullptr ? protocol.error_message(reply) : reply.body;
  }
  message = abridged(trim(destination.without_secrets(message)));
  // OTLP's specification retries fewer, but Pyroscope answers 500 for any passing failure, and a
  // lapsed token must lose nothing.
  const bool retried =
      !rejection && (is_temporary_error(reply.status) || is_settings_error(reply.status));
  return {.kind = retried ? UploadResult::Kind::retry : UploadResult::Kind::refused,
          .cause = {concat(rejection ? "rejected despite " : "", "status ",
                           std::to_string(reply.status), message.empty() ? "" : ": ", message,
                           advice_for(reply.status), advice_for(message)),
                    retried ? EAGAIN : EBADMSG},
          .status = reply.status,
          .retry_after = retry_after(reply),
          .wrong_settings = is_settings_error(reply.status)};
}

}  // namespace sideband::detail
