#pragma once

#include <cstddef>
#include <string_view>

#include "sideband/detail/os/version.hpp"

// What agents and `sideband collect` agree on. docs/collector.md describes the protocol.

namespace sideband::detail {

inline constexpr std::string_view kCollectorPath = "/v1/batches";
inline constexpr std::string_view kBatchMediaType = "application/vnd.sideband.batch";
inline constexpr std::string_view kMissingPartsHeader = "sideband-missing-parts";
inline constexpr std::size_t kMaxUploadSize = std::size_t{16} << 20U;

}  // namespace sideband::detail
