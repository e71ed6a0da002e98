#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/sinks/upload/protocol.hpp"

// The protocol of `sideband collect`, which takes a batch's stored frame as it is.
// docs/collector.md describes it.

namespace sideband::detail {

inline constexpr std::string_view kCollectorPath = "/v1/batches";
inline constexpr std::string_view kBatchMediaType = "application/vnd.sideband.batch";
inline constexpr std::string_view kMissingPartsHeader = "sideband-missing-parts";
inline constexpr std::size_t kMaxUploadSize = std::size_t{16} << 20U;

inline Headers collector_headers(bool /*use_gzip*/) {
  return {{"Content-Type", std::string{kBatchMediaType}}};
}

/// The batch again, followed by as many of the parts that the reply lists as fit in one request.
inline std::string collector_missing_parts(const StoredBatch& batch, const Reply& reply) {
  std::vector<std::string_view> missing =
      split(find_header(reply.headers, kMissingPartsHeader), ',');
  std::string parts;
  for (const auto& part : batch.parts) {
    const bool fits = batch.frame.size() + parts.size() + part->frame.size() <= kMaxUploadSize;
    if (fits && std::erase(missing, hex_bytes(part->key)) != 0) parts += part->frame;
  }
  return parts.empty() ? "" : batch.frame + parts;
}

inline constexpr Protocol kSidebandProtocol{
    .id = UploadProtocol::sideband,
    .path = kCollectorPath,
    .headers = &collector_headers,
    .missing_parts = &collector_missing_parts,
};

}  // namespace sideband::detail
