#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/http/reply.hpp"
#include "sideband/detail/sinks/upload/destination.hpp"
#include "sideband/detail/sinks/upload/protocols/otlp.hpp"

namespace sideband::detail {

/// What one try came to.
struct UploadResult {
  enum class Kind : std::uint8_t { accepted, retry, refused };

  Kind kind = Kind::accepted;
  Error cause = {};
  int status = 0;  ///< 0 if there was no reply.
  std::optional<Nanos> retry_after = {};
  bool sent = true;             ///< False if no connection came about.
  bool wrong_settings = false;  ///< No other batch would fare better.
};

inline bool is_about_settings(int status) noexcept {
  return (status >= 300 && status < 400) || (status >= 401 && status <= 407);
}

inline bool is_retried(UploadProtocol protocol, int status) noexcept {
  if (protocol == UploadProtocol::otlp) return status == 429 || (status >= 502 && status <= 504);
  // Our own protocol keeps batches while a token or a route is being put right.
  if (protocol == UploadProtocol::sideband && is_about_settings(status)) return true;
  return status == 408 || status == 429 || status >= 500;
}

inline std::string_view advice_for(int status) noexcept {
  if (status == 401 || status == 403) return "; check the credentials in SIDEBAND_HEADERS";
  if (status == 404 || status == 405 || status == 415)
    return "; check SIDEBAND_PROTOCOL and SIDEBAND_URL";
  if (status == 407) return "; check the proxy's credentials";
  return status >= 300 && status < 400 ? "; redirects are not followed, so correct SIDEBAND_URL"
                                       : "";
}

inline UploadResult classify(const Destination& destination, const Reply& reply) {
  const bool otlp = destination.protocol() == UploadProtocol::otlp;
  const auto rejection = otlp && reply.successful() ? otlp_rejection(reply.body) : std::nullopt;
  const std::string_view type = find_header(reply.headers, "content-type");
  if (reply.successful() && type.starts_with("text/html") && !reply.body.empty()) {
    return {.kind = UploadResult::Kind::retry,
            .cause = {"the answer is a web page, perhaps to log in; check SIDEBAND_URL", EAGAIN},
            .status = reply.status,
            .wrong_settings = true};
  }
  if (reply.successful() && !rejection) return {.status = reply.status};

  std::string words = type.starts_with("text/html") ? "" : reply.body;
  if (type.ends_with("protobuf")) words = otlp_message(reply.body);
  words = utf8_prefix(trim(destination.scrubbed(rejection.value_or(words))), 200);
  const bool retried = !rejection && is_retried(destination.protocol(), reply.status);
  return {.kind = retried ? UploadResult::Kind::retry : UploadResult::Kind::refused,
          .cause = {concat(rejection ? "rejected despite " : "", "status ",
                           std::to_string(reply.status), words.empty() ? "" : ": ", words,
                           advice_for(reply.status)),
                    retried ? EAGAIN : EBADMSG},
          .status = reply.status,
          .retry_after = retry_after(reply),
          .wrong_settings = is_about_settings(reply.status)};
}

}  // namespace sideband::detail
