#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/http/reply.hpp"

namespace sideband::detail {

class BatchConverter;
struct SampleRange;

/// How a protocol turns profiles into request bodies. The result may depend on nothing but the
/// arguments, and the limits must stay the same between releases: a spool records how many of a
/// batch's requests are finished, and the process that adopts it skips that many.
struct ProfileEncoding {
  /// A profile that passes either limit is split into several requests.
  std::size_t max_samples;
  std::size_t max_bytes;  ///< Of what `encode` returns.
  /// Encodes the profile that `batch` made for `range`, without compressing it.
  std::string (*encode)(const BatchConverter& batch, const SampleRange& range, Profile&& profile);
  /// Makes the request's body from what `encode` returned.
  std::string (*make_body)(const BatchConverter& batch, const SampleRange& range,
                           std::string encoded, bool use_gzip);
};

/// All that is particular to one upload protocol. Each file in `protocols/` defines one, and
/// `protocol_list.hpp` lists them.
struct Protocol {
  UploadProtocol id;
  std::string_view path;  ///< Added to `SIDEBAND_URL`.
  /// Added to the user's headers.
  Headers (*headers)(bool use_gzip);
  /// Empty if the server takes the stored frame as it is, in one request.
  std::optional<ProfileEncoding> encoding = {};

  // A protocol that has no use for the following leaves them null.

  /// The server's reason, if a reply with a 2xx status says that it rejected the data.
  std::optional<std::string> (*rejection)(const Reply& reply) = nullptr;
  /// The message in a failure's body, for a server that does not send it as plain text.
  std::string (*error_message)(const Reply& reply) = nullptr;
  /// Called with the reply that accepts a batch's last request. Returns the body of one more
  /// request, with the programs' parts that the server asks for; empty if it asks for none.
  std::string (*missing_parts)(const StoredBatch& batch, const Reply& reply) = nullptr;
};

/// Whether the status says that the URL or the credentials are wrong, so that every batch would
/// get it.
constexpr bool is_settings_error(int status) noexcept {
  return (status >= 300 && status < 400) || (status >= 401 && status <= 407);
}

/// Whether HTTP's own rules say that the same request may succeed later.
constexpr bool is_temporary_error(int status) noexcept {
  return status == 408 || status == 429 || status >= 500;
}

}  // namespace sideband::detail
